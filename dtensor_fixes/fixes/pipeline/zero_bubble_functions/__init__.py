from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="zero-bubble-functions",
    symptom="Zero-bubble schedules fail if a stage's last weight is used by an autograd.Function",
    errors=("is a legacy access pattern that is no longer supported",),
    cause=(
        "The input step detaches the outputs and keeps only the nodes that use weights. The Python object of an "
        "autograd.Function does not own its node, which is freed with the outputs."
    ),
    change="A node that does own it is kept until the weight step.",
    affected=Releases("2.9", "2.12"),
    patches=(
        Edit(
            "torch.distributed.pipelining._backward:stage_backward_input",
            "keep_owners_of_functions",
            after=assignment_to("param_groups"),
        ),
    ),
)
