from dtensor_fixes.patching.anchors import branch_on, statement_calling
from dtensor_fixes.patching.record import Edit, Fix, Releases

_INIT = "torch.distributed.checkpoint.state_dict:_init_optim_state"

FIX = Fix(
    id="optimizer-dummy-step",
    symptom="Reading the state dict of an optimizer before its first step changes training",
    silent=True,
    cause=(
        "To create the state, _init_optim_state takes a real step with zero gradients and a learning rate of zero. "
        "That step is counted, so bias corrections are off by one. Weight decay enters the moments, and Rprop keeps "
        "the zero as its step size."
    ),
    change=(
        "Torch's own optimizers create their state without a step. Any other optimizer, or one with a step pre-hook, "
        "still takes the step, but without weight decay, and its count is taken back."
    ),
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#164929",),
    patches=(
        Edit(_INIT, "create_state_without_a_step", after=branch_on("optim state")),
        Edit(_INIT, "step_without_a_trace", replace=statement_calling("step")),
    ),
)
