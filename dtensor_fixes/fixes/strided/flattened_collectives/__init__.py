from dtensor_fixes.patching.anchors import argument_of, branch_on, call_of
from dtensor_fixes.patching.record import Edit, Fix, Releases, attributes

_MODULE = "torch.distributed.tensor._redistribute"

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
        Edit(
            f"{_MODULE}:redistribute_local_tensor",
            "with_global_shape",
            replace=argument_of(call_of("_optimize_transform_infos"), 0),
        ),
        Edit(
            f"{_MODULE}:_optimize_transform_infos",
            "merge_only_where_exact",
            after=branch_on("flattened_mesh"),
            reads=attributes(f"{_MODULE}:_TransformInfo", "mesh_dim src_dst_placements logical_shape"),
        ),
    ),
)
