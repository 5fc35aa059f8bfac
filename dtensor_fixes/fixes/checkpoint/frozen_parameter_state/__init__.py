from dtensor_fixes.patching.anchors import TOP_LEVEL, branch_on, return_of, value_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_STATE_DICT = "torch.distributed.checkpoint.state_dict"
_UNFLATTEN = f"{_STATE_DICT}:_unflatten_optim_state_dict"

FIX = Fix(
    id="frozen-parameter-state",
    symptom="Loading an optimizer's state drops the moments of a parameter that is frozen for now",
    silent=True,
    cause=(
        "set_optimizer_state_dict takes what the new optimizer has state for, not what was saved, and a frozen "
        "parameter has none. Of a full state dict, such entries are neither sharded nor broadcast."
    ),
    change="Saved state is loaded for every parameter of the optimizer, sharded like the parameter and on every rank.",
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#192202",),
    patches=(
        Edit(f"{_STATE_DICT}:_split_optim_state_dict", "or_was_saved", replace=value_of(branch_on("requires_grad"))),
        Edit(_UNFLATTEN, "take_saved_state", before=return_of(inside=TOP_LEVEL)),
        Edit(
            f"{_STATE_DICT}:_load_optim_state_dict",
            "distribute_saved_only_entries",
            replace=branch_on("broadcast_from_rank0"),
        ),
    ),
)
