from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

_LOAD = "torch.distributed.checkpoint.state_dict:_load_optim_state_dict"

FIX = Fix(
    id="numbered-full-state",
    symptom="What Optimizer.state_dict() gives is neither broadcast nor sharded when it is loaded as a full state dict",
    silent=True,
    cause=(
        "Such a state dict numbers the parameters. Its tensors are distributed into the optimizer's own state, which "
        "is keyed by name, so none of them finds a place. Ranks that were given no state dict go on without moments."
    ),
    change=(
        "A parameter that has saved state gets its name in the place of its number, and any other is left with no "
        "state. Groups of other sizes are refused, as by Optimizer.load_state_dict."
    ),
    affected=Releases("2.9"),
    patches=(
        Edit(_LOAD, "name_numbered_state", after=assignment_to("optim_state_dict", using="_split_optim_state_dict")),
        Edit(_LOAD, "drop_replaced_state", after=assignment_to("optim_state_dict", using="_unflatten_state_dict")),
    ),
)
