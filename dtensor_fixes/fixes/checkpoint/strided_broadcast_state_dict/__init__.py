from dtensor_fixes.patching.anchors import branch_on
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="strided-broadcast-state-dict",
    symptom="A state dict broadcast from rank 0 puts the wrong rows into interleaved shards",
    silent=True,
    cause=(
        "With broadcast_from_rank0, each rank slices one box out of the full tensor, starting at its first element. A "
        "_StridedShard that no Shard follows holds several separate runs of rows."
    ),
    change="Each contiguous box of an interleaved shard is copied by itself.",
    affected=Releases("2.10"),
    patches=(
        Edit("torch.distributed._state_dict_utils:_distribute_tensors", "copy_every_box", replace=branch_on("is_meta")),
    ),
    witnesses=("torch.distributed.tensor.placement_types:_StridedShard._split_tensor",),
)
