from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="transposed-vector",
    symptom="Nothing can be done with t() of a sharded vector",
    errors=("list index out of range", "Sharding propagation failed"),
    cause="The strategy swaps Shard(0) and Shard(1), as for a matrix, although a vector has no dimension 1.",
    change="A vector keeps its placements.",
    affected=Releases("2.9", "2.10"),
    patches=(
        Edit(
            "torch.distributed.tensor._ops._matrix_ops:transpose_strategy",
            "keep_placements_of_vector",
            after=assignment_to("output_placements"),
        ),
    ),
)
