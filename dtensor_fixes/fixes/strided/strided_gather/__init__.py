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
        "row went. It takes the pieces' lengths or offsets as Python values, which under tracing fixes a dynamic size "
        "to one value, or makes an unbacked symbol for each row."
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
