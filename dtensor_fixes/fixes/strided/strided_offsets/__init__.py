from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases, Replace

FIX = Fix(
    id="strided-offsets",
    symptom="Compiling a view of a strided shard fails, or asking for its first offset leaks a symbol per row",
    errors=("PendingUnbackedSymbolNotFound",),
    cause=(
        "_StridedShard.local_shard_size_and_offset builds arange(n), splits it and calls tolist(). Under fake tensors "
        "that makes one unbacked symbol per row, which no output accounts for. From 2.13 callers can skip the "
        "offsets, but asking for the first one still lists them all."
    ),
    change=(
        "Size and offsets are computed by integer arithmetic, for int, backed and unbacked sizes. Callers that discard "
        "the offsets can skip them, by the offset_mode of 2.13."
    ),
    affected=Releases("2.10"),
    reports=("pytorch/torchtitan#3409",),
    patches=(
        Replace(
            "torch.distributed.tensor.placement_types:_StridedShard.local_shard_size_and_offset",
            by="local_shard_size_and_offset",
            releases=Releases("2.13"),
        ),
        Replace(
            "torch.distributed.tensor.placement_types:_StridedShard.local_shard_size_and_offset",
            by="local_shard_size_and_offset_with_flag",
            releases=Releases("2.10", "2.12"),
        ),
        Replace(
            "torch.distributed.tensor.placement_types:_StridedShard._local_shard_size_and_offset",
            by="local_shard_size_and_offset_with_flag",
            releases=Releases("2.10", "2.12"),
        ),
        Edit(
            "torch.distributed.tensor._utils:_get_shard_size_and_offsets",
            "skip_discarded_offsets",
            Releases("2.10", "2.12"),
            replace=assignment_to("kwargs['return_first_offset']"),
        ),
    ),
    witnesses=("torch.distributed.tensor.placement_types:_StridedShard._split_tensor",),
)
