from dtensor_fixes.patching.record import Decorate, Fix, Releases, attributes
from dtensor_fixes.sharding.kinds import DISPATCHER, NATIVE_DISPATCH, PYTHON_DISPATCH

FIX = Fix(
    id="gathered-view-writes",
    symptom="A write through a view along a sharded dimension, such as w[3].zero_(), does not reach the tensor",
    silent=True,
    cause="Such a view has to gather its base first, so it is a view of a copy.",
    change=(
        "The copy remembers where it came from. After a write to it, each rank puts its own part back, which takes no "
        "collective if the copy is replicated. A write that cannot be carried back raises."
    ),
    workaround="The view is still one of a copy, and does not follow later changes of its base.",
    affected=Releases("2.9"),
    patches=(
        Decorate(
            f"{DISPATCHER}.redistribute_local_args",
            by="remembering_gathered_copies",
            reads=attributes("torch.distributed.tensor._op_schema:OpInfo", "flat_args_schema local_args"),
        ),
        Decorate(f"{DISPATCHER}.dispatch", "dispatching_and_carrying_back", PYTHON_DISPATCH),
        Decorate(f"{DISPATCHER}._dispatch_fast_path_python_tail", "carrying_back", NATIVE_DISPATCH),
        Decorate("torch.autograd.graph:increment_version", "noticing_unseen_writes"),
    ),
    requires=("negative-norm-partial", "strided-gather-order"),
)
