from dtensor_fixes.patching.anchors import argument_of, call_of, statement_calling
from dtensor_fixes.patching.record import Edit, Fix, Releases

_LOAD = "torch.distributed.checkpoint.state_dict:_load_optim_state_dict"

FIX = Fix(
    id="flattened-full-state",
    symptom="An optimizer state dict that is both full and flattened does not load",
    errors=("KeyError: 'param_groups.0.params.0'",),
    cause=(
        "The saved state is unflattened first, but the optimizer's own, into which it is sharded, is read with the "
        "same options and stays flat."
    ),
    change="The optimizer's own state is read with flatten_optimizer_state_dict off, so that both have the same keys.",
    affected=Releases("2.9"),
    patches=(
        Edit(_LOAD, "nested_like_the_saved_state", replace=argument_of(call_of("_get_optim_state_dict"), 2)),
        Edit(_LOAD, "note_nesting", before=statement_calling("_get_optim_state_dict")),
    ),
)
