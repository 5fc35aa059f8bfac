from dtensor_fixes.patching.record import Decorate, Fix, Releases

_MODULE = "torch.distributed.tensor._ops._math_ops"

FIX = Fix(
    id="broadcast-batches",
    symptom="linalg.solve, cross and their like pair the wrong operands, or fail on some ranks, when batches broadcast",
    cause=(
        "Their strategies shard all operands along one dimension, counted from the left and whatever its size, or "
        "leave the matrices whole beside sharded right-hand sides. Broadcasting counts from the right."
    ),
    change="They offer only the shardings under which the operands' batches line up.",
    silent=True,
    affected=Releases("2.12"),
    patches=(
        Decorate(f"{_MODULE}:linalg_batch_dim_strategy", "lining_up_systems", tables="solver_tables"),
        Decorate(f"{_MODULE}:linalg_cross_strategy", "lining_up_vectors", tables="cross_tables"),
    ),
)
