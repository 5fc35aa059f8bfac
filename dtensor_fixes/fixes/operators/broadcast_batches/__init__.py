from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import Rule

_OPS = aten("""
    cholesky_solve.default linalg_cross.default linalg_ldl_solve.default linalg_lu_solve.default
    linalg_solve_triangular.default triangular_solve.default _linalg_solve_ex.default
""")

FIX = Fix(
    id="broadcast-batches",
    symptom="linalg.solve, cross and their like pair the wrong operands, or fail on some ranks, when batches broadcast",
    cause=(
        "Their strategies shard all operands along one dimension, counted from the left and whatever its size, or "
        "leave the matrices whole beside sharded right-hand sides. Broadcasting counts from the right."
    ),
    change="Such a plan is made again with the inputs gathered.",
    silent=True,
    workaround="The strategy still offers the unsound placements; a review of the finished plan rejects them.",
    affected=Releases("2.12"),
    patches=(Rule("pairs_other_batches", _OPS),),
    landmarks=("torch.distributed.tensor._ops._math_ops:linalg_batch_dim_strategy",),
)
