from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="zero-bubble-lost-weights",
    symptom="Zero-bubble schedules lose the gradients of a stage after a frozen one, or of an output of weights alone",
    silent=True,
    cause=(
        "The weight step starts only from nodes on the way to an input that needs a gradient. An output that is not "
        "on such a way is never differentiated. From 2.12 that is every output of a stage that follows frozen ones."
    ),
    change="The input step passes the gradients of such outputs to the weights.",
    affected=Releases("2.9"),
    patches=(
        Edit(
            "torch.distributed.pipelining._backward:stage_backward_input",
            "differentiate_weight_only_outputs",
            after=assignment_to("param_groups"),
        ),
    ),
)
