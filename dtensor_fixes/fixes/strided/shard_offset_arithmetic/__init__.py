from dtensor_fixes.patching.anchors import START, assignment_to, call_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_TARGET = "torch.distributed.tensor._utils:_compute_local_shape_and_global_offset"
_LISTING_INDICES = assignment_to("shard_offsets", using="_get_shard_size_and_offsets")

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
        Edit(_TARGET, "empty_outside_mesh", Releases("2.11"), before=START),
        Edit(_TARGET, "count_dim_from_front", replace=assignment_to("zero_global_offset")),
        Edit(_TARGET, "add_cut", Releases("2.11"), replace=_LISTING_INDICES),
        Edit(_TARGET, "add_cut_at_listed_coordinate", Releases("2.10", "2.10"), replace=_LISTING_INDICES),
        Edit(_TARGET, "first_offset_from_cuts", replace=call_of("_get_first_offset")),
        Edit(_TARGET, "note_fake_offsets", before=assignment_to("global_offset")),
    ),
    witnesses=("torch.distributed.tensor.placement_types:_StridedShard._split_tensor",),
)
