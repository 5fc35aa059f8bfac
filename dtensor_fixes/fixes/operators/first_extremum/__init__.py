from dtensor_fixes.patching.record import Entry, Fix, Releases, Replace, aten
from dtensor_fixes.sharding.kinds import HANDLER_TABLES, HANDLERS

FIX = Fix(
    id="first-extremum",
    symptom="argmax and argmin do not give the first of equal values across shards, and fail on empty or strided ones",
    errors=("does not have a sharding strategy", "invalid size of output", "is invalid for input of size"),
    silent=True,
    cause=(
        "The ranks' candidates are gathered and the first rank with the best value wins, although the order of ranks "
        "is that of the indices only for one plain cut. 2.9 has no strategy for these ops."
    ),
    change="Of the candidates with the best value, the one with the lowest global index wins.",
    affected=Releases("2.9"),
    patches=(
        Entry(HANDLERS, "find_first_extremum", aten("argmax.default argmin.default")),
        Replace(
            "torch.distributed.tensor._nonlinear_redux:minmax_dim_handler",
            by="find_first_extremum",
            releases=Releases("2.11", "2.11"),
            tables=HANDLER_TABLES,
        ),
    ),
)
