from dtensor_fixes.patching.record import Fix, Releases, Replace

FIX = Fix(
    id="strided-gather",
    symptom="Redistributing from a strided shard cannot be compiled",
    errors=(
        "PendingUnbackedSymbolNotFound",
        "RecompileError",
        "is unable to be interpreted into a corresponding shard_order",
    ),
    cause=(
        "_StridedShard._to_replicate_tensor splits an arange like the tensor and sorts the pieces to find where each "
        "row went. Up to 2.12 their len() fixes a dynamic size to one value. From 2.13 it also lists every offset, "
        "which under fake tensors makes one unbacked symbol per row."
    ),
    change=(
        "Even shards are put in order by a view and one copy. For uneven ones each row's position is computed in "
        "closed form."
    ),
    affected=Releases("2.11"),
    patches=(
        Replace(
            "torch.distributed.tensor.placement_types:_StridedShard._to_replicate_tensor", by="gather_strided_shards"
        ),
    ),
    witnesses=(
        "torch.distributed.tensor.placement_types:_StridedShard._split_tensor",
        "torch.distributed.tensor.placement_types:Shard._to_replicate_tensor",
    ),
    requires=("strided-interleaved",),
)
