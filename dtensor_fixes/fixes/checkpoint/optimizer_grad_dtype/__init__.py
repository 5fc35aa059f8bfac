from dtensor_fixes.patching.anchors import assignment_to, value_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="optimizer-grad-dtype",
    symptom="The state dict of a new optimizer cannot be read or loaded if a parameter has a grad_dtype of its own",
    errors=("attempting to assign a gradient with dtype",),
    cause="_init_optim_state gives each parameter a zero gradient of the parameter's dtype, which it then refuses.",
    change="The zeros have the dtype that the parameter asks of its gradient.",
    affected=Releases("2.10", "2.15"),
    patches=(
        Edit(
            "torch.distributed.checkpoint.state_dict:_init_optim_state",
            "zeros_of_grad_dtype",
            replace=value_of(assignment_to("param.grad")),
        ),
    ),
    # It changed in the release that brought grad_dtype, which no Python function shows.
    landmarks=("torch.distributed.checkpoint.state_dict:_flatten_optim_state_dict",),
)
