from dtensor_fixes.patching.record import Decorate, Fix, Releases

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
        Decorate(
            "torch.distributed.tensor._utils:_compute_local_shape_and_global_offset", by="with_mesh_dims_in_cut_order"
        ),
        Decorate(
            "torch.distributed.tensor._utils:_compute_local_shape_and_chunks",
            by="with_chunks_in_cut_order",
            releases=Releases("2.16"),
        ),
    ),
)
