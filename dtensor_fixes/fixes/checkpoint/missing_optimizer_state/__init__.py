from dtensor_fixes.patching.anchors import TOP_LEVEL, assignment_to, loop_over, return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_UNFLATTEN = "torch.distributed.checkpoint.state_dict:_unflatten_optim_state_dict"
_LOAD = "torch.distributed.checkpoint.state_dict:_load_optim_state_dict"
_SPLIT = "torch.distributed.checkpoint.state_dict:_split_optim_state_dict"

FIX = Fix(
    id="missing-optimizer-state",
    symptom="An optimizer state dict that lacks a parameter fails with an opaque error, even with strict=False",
    errors=("KeyError", "float() argument must be a string or a real number, not 'dict'"),
    cause=(
        "A flattened state dict is indexed by the names that the new optimizer has: a group's settings, for one, by "
        "its first parameter, which may be new. In a nested state dict, a group that has only new parameters matches "
        "no saved group, and is left with no settings."
    ),
    change=(
        "In a flattened state dict, a group's settings are read under the first of its parameters that was saved. A "
        "missing entry raises an error that names it, or with strict=False stays as it is. In a nested state dict, a "
        "group that has only new parameters keeps its settings. Each part of a group that was split gets the saved "
        "ones, unless a full state dict is laid over state that the optimizer has."
    ),
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#192224",),
    patches=(
        Edit(_LOAD, "restore_empty_state", before=loop_over("optimizers")),
        Edit(_UNFLATTEN, "skip_flattened_state", Releases("2.9", "2.15"), before=assignment_to("state[fqn]")),
        Edit(_UNFLATTEN, "prefer_saved_parameter", after=assignment_to("first_param_fqn")),
        Edit(_UNFLATTEN, "skip_flattened_setting", before=assignment_to("value", using="first_param_fqn")),
        Edit(_SPLIT, "take_state_if_saved", Releases("2.9", "2.9"), replace=assignment_to("state[fqn]")),
        Edit(_SPLIT, "settle_unmatched_groups", before=return_of(inside=TOP_LEVEL)),
    ),
)
