from dtensor_fixes.patching.record import Entry, Fix, Releases, aten
from dtensor_fixes.sharding.kinds import REVIEW_ONLY, STRATEGY_FILTERS, Stage, Step

_OPS = aten("""
    cholesky_solve linalg_cross linalg_ldl_solve linalg_lu_solve linalg_solve_triangular triangular_solve
    _linalg_solve_ex
""")
_WITHOUT_FILTERS = Releases("2.12", "2.13")

FIX = Fix(
    id="broadcast-batches",
    symptom="linalg.solve, cross and their like pair the wrong operands, or fail on some ranks, when batches broadcast",
    cause=(
        "Their strategies shard all operands along one dimension, counted from the left and whatever its size, or "
        "leave the matrices whole beside sharded right-hand sides. Broadcasting counts from the right."
    ),
    change=(
        "A strategy filter keeps a sharding only if every operand is sharded along the dimension that broadcasting "
        "pairs with the result's, at the same length, or is replicated and broadcast along it. Ops that share the "
        "strategy and do not broadcast keep all their shardings."
    ),
    silent=True,
    workaround=REVIEW_ONLY,
    workaround_on=_WITHOUT_FILTERS,
    affected=Releases("2.12"),
    patches=(
        Step(Stage.REVIEW, "pairs_other_batches", _OPS, releases=_WITHOUT_FILTERS),
        Entry(STRATEGY_FILTERS, "_batches_line_up", _OPS),
    ),
    landmarks=("torch.distributed.tensor._ops._math_ops:linalg_batch_dim_strategy",),
)
