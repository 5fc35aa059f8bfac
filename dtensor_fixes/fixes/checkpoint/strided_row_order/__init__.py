from dtensor_fixes.patching.anchors import assignment_to, loop_over, value_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_OFFSET = "torch.distributed.tensor._utils:_compute_local_shape_and_global_offset"
_CHUNKS = "torch.distributed.tensor._utils:_compute_local_shape_and_chunks"

FIX = Fix(
    id="strided-row-order",
    symptom="Checkpoints load the wrong rows into an FSDP + TP parameter whose rows do not divide evenly",
    silent=True,
    cause=(
        "[_StridedShard(0, split_factor=tp), Shard(0)] records that TP cuts first and FSDP cuts each part, and that "
        "is what fully_shard holds. compute_local_shape_and_global_offset applies the placements from left to right "
        "instead, as does compute_local_shape_and_chunks, which gives other rows when the size is uneven."
    ),
    change=(
        "Where the split factors encode an order, the mesh dimensions are taken in that order, each as a plain Shard."
    ),
    affected=Releases("2.10"),
    patches=(
        Edit(_OFFSET, "in_cut_order", replace=value_of(loop_over("placements"))),
        Edit(_OFFSET, "note_other_offsets", before=assignment_to("local_shape")),
        Edit(_CHUNKS, "in_cut_order_if_uneven", Releases("2.16"), replace=value_of(loop_over("placements"))),
        Edit(_CHUNKS, "fill_up_with_empty_chunks", Releases("2.16"), after=assignment_to("num_chunks")),
    ),
)
