from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

_INPUT_STEP = "torch.distributed.pipelining._backward:stage_backward_input"

FIX = Fix(
    id="zero-bubble-lost-weights",
    symptom="Zero-bubble schedules lose the gradients of a stage after a frozen one, or of an output of weights alone",
    silent=True,
    cause=(
        "The weight step starts only from nodes that lie between an output and an input that needs a gradient. An "
        "output that depends on no such input is never differentiated, which can be every output of a stage that "
        "follows frozen ones."
    ),
    change="The input step runs the backward pass of those outputs itself, into the weights only.",
    affected=Releases("2.9"),
    patches=(
        Edit(_INPUT_STEP, "look_through_all_outputs", Releases("2.9", "2.12"), after=assignment_to("param_groups")),
        Edit(_INPUT_STEP, "look_through_valid_outputs", Releases("2.13"), after=assignment_to("param_groups")),
    ),
)
