from dtensor_fixes.patching.anchors import assignment_to, branch_on, loop_over
from dtensor_fixes.patching.record import Edit, Fix, Releases

_LOAD = "torch.distributed.checkpoint.state_dict:_load_optim_state_dict"

FIX = Fix(
    id="broadcast-load-errors",
    symptom="With broadcast_from_rank0, only rank 0 raises for an optimizer state dict that does not fit",
    silent=True,
    cause=(
        "Rank 0 matches the saved state with the optimizer before it broadcasts. If that raises, the other ranks wait "
        "in the broadcast, and take whatever rank 0 broadcasts next for the state."
    ),
    change="The error is sent in the place of the state, and every rank raises it. No collective is added to a load.",
    affected=Releases("2.9"),
    patches=(
        Edit(_LOAD, "keep_error_for_broadcast", replace=branch_on("state_dict", without="_STATE")),
        Edit(_LOAD, "make_room_for_error", after=assignment_to("flatten_local_osd")),
        Edit(_LOAD, "raise_broadcast_error", before=loop_over("flatten_osd")),
    ),
    witnesses=("torch.distributed._state_dict_utils:_broadcast_state_dict",),
)
