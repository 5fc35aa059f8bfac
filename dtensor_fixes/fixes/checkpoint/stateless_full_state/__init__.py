from dtensor_fixes.patching.anchors import assignment_to, branch_on, loop_over, raise_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_LOAD = "torch.distributed.checkpoint.state_dict:_load_optim_state_dict"

FIX = Fix(
    id="stateless-full-state",
    symptom="A full state dict does not load into an optimizer that keeps no state, such as SGD without momentum",
    errors=("Expected device to be set", "AssertionError"),
    cause=(
        "The device to load onto is taken from the optimizer's state tensors, and there are none. The empty `state` "
        "entry is also lost when the state dict is flattened and unflattened, and Optimizer.load_state_dict needs it."
    ),
    change=(
        "Without state tensors, the device is that of the parameters. The empty `state` entry is put back. The "
        "optimizer gets the saved groups and any saved state, and refuses groups that do not match its own. With "
        "broadcast_from_rank0, every rank raises if rank 0 finds that the state dict does not fit."
    ),
    affected=Releases("2.9"),
    patches=(
        Edit(_LOAD, "keep_error_for_broadcast", replace=branch_on("state_dict", without="_STATE")),
        Edit(_LOAD, "load_without_state_if_no_device", Releases("2.9", "2.9"), replace=raise_of(using="device")),
        Edit(
            _LOAD,
            "load_without_state",
            Releases("2.10"),
            replace=raise_of(using="AssertionError", without="optim_key", inside=branch_on("full_state_dict")),
        ),
        Edit(_LOAD, "make_room_for_error", after=assignment_to("flatten_local_osd")),
        Edit(_LOAD, "raise_broadcast_error", before=loop_over("flatten_osd")),
        Edit(_LOAD, "complete_state_dict", after=assignment_to("optim_state_dict", using="_unflatten_state_dict")),
    ),
    witnesses=("torch.distributed._state_dict_utils:_broadcast_state_dict",),
    requires=("frozen-parameter-state", "numbered-full-state"),
)
