from dtensor_fixes.patching.record import Decorate, Fix, Releases, attributes

FIX = Fix(
    id="flattened-collectives",
    symptom="Once a mesh has been flattened, gathering or reduce-scattering uneven shards returns wrong rows",
    silent=True,
    cause=(
        "The planner merges collectives on several mesh dimensions into one on the flattened mesh, which cuts rows "
        "differently: 9 rows over 2x2 are 3, 2, 2, 2 but over 4 they are 3, 3, 3, 0. All-gathers are merged "
        "unchecked, and reduce-scatters are checked against a size that an earlier step may have divided."
    ),
    change=(
        "Merge only where both ways of cutting agree. This is decided from the global shape, so that all ranks "
        "take one path, and an unbacked size merges only if it is known to divide evenly."
    ),
    affected=Releases("2.11"),
    reports=("pytorch/pytorch#194457",),
    patches=(
        Decorate("torch.distributed.tensor._redistribute:_gen_transform_infos_non_cached", by="with_global_shape"),
        Decorate(
            "torch.distributed.tensor._redistribute:_optimize_transform_infos",
            by="merge_only_where_exact",
            reads=(
                *attributes(
                    "torch.distributed.tensor._redistribute:_TransformInfo", "mesh_dim src_dst_placements logical_shape"
                ),
                *attributes("torch.distributed.device_mesh:DeviceMesh", "_flatten_mapping"),
            ),
        ),
    ),
)
