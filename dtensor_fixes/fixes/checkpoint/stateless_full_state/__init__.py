from dtensor_fixes.patching.anchors import assignment_to, statement_calling
from dtensor_fixes.patching.record import Edit, Fix, Releases

_LOAD = "torch.distributed.checkpoint.state_dict:_load_optim_state_dict"

FIX = Fix(
    id="stateless-full-state",
    symptom="A full state dict does not load into an optimizer that keeps no state, such as SGD without momentum",
    errors=("Expected device to be set", "AssertionError"),
    cause="The device to load onto is taken from the optimizer's state, and flattening loses a section that is empty.",
    change="The parameters give the device, and the empty section is put back.",
    affected=Releases("2.9"),
    patches=(
        Edit(_LOAD, "take_device_of_parameters", after=statement_calling("tree_map_only")),
        Edit(_LOAD, "keep_empty_state", after=assignment_to("optim_state_dict", using="_unflatten_state_dict")),
    ),
)
