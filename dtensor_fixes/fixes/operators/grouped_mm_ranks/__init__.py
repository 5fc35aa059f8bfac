from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases
from dtensor_fixes.sharding.kinds import FULL_MESH_STRATEGIES, SINGLE_DIM_STRATEGIES

_OPS = "torch.distributed.tensor._ops._matrix_ops"
_LOCAL_SHAPE = assignment_to("local_shape")

FIX = Fix(
    id="grouped-mm-ranks",
    symptom="_grouped_mm hangs on uneven shards, because one rank does not join the gather of the others",
    silent=True,
    cause="Each rank drops the plans by which its own shard would not be aligned, and the last shard has another size.",
    change="All ranks go by the first shard.",
    affected=Releases("2.9"),
    patches=(
        Edit(f"{_OPS}:grouped_mm_strategy", "first_shard_by_placements", FULL_MESH_STRATEGIES, replace=_LOCAL_SHAPE),
        Edit(f"{_OPS}:_valid_grouped_mm_strides", "first_shard_by_spec", SINGLE_DIM_STRATEGIES, replace=_LOCAL_SHAPE),
    ),
    requires=("kernel-layouts",),
)
