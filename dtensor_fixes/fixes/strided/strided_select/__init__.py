from dtensor_fixes.patching.record import Fix, Releases, Replace

FIX = Fix(
    id="strided-select",
    symptom="Redistributing to a strided shard cuts out every rank's shard, in hundreds of graph nodes",
    cause=(
        "_StridedShard._select_split_tensor splits the tensor into split_factor times num_chunks pieces and "
        "concatenates a shard for every rank, only to keep one."
    ),
    change=(
        "An even shard is a view and one copy, and an uneven one an index_select. The number of graph nodes depends "
        "on neither the factor nor the mesh. The result is always a contiguous copy, which meets any value of clone "
        "and contiguous."
    ),
    affected=Releases("2.11"),
    patches=(
        Replace(
            "torch.distributed.tensor.placement_types:_StridedShard._select_split_tensor", by="select_strided_shard"
        ),
    ),
    witnesses=("torch.distributed.tensor.placement_types:_StridedShard._split_tensor",),
)
