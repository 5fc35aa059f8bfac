from dtensor_fixes.patching.record import Fix, Releases, Replace

FIX = Fix(
    id="shard-offset-arithmetic",
    symptom="A shard's global offset cannot be computed under fake tensors, and takes time linear in the rows",
    errors=("GuardOnDataDependentSymNode: Could not extract specialized integer",),
    cause=(
        "compute_local_shape_and_global_offset builds a tensor of every index that the shard holds in order to read "
        "the first. Under FakeTensorMode that value is unknown, and outside it time and memory grow with the "
        "dimension."
    ),
    change=(
        "The shape and the offset come from integer arithmetic that also works on SymInts. The cost no longer depends "
        "on the sizes. A coordinate of None, as of a rank outside the mesh, gives an empty shard."
    ),
    affected=Releases("2.10"),
    patches=(
        Replace(
            "torch.distributed.tensor._utils:_compute_local_shape_and_global_offset", by="compute_shape_and_offset"
        ),
    ),
    witnesses=("torch.distributed.tensor.placement_types:_StridedShard._split_tensor",),
)
