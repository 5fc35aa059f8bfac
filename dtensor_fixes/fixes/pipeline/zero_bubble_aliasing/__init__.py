from dtensor_fixes.patching.anchors import branch_on
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="zero-bubble-aliasing",
    symptom="Zero-bubble schedules count gradients twice for weights that are added to each other or to an activation",
    errors=("more than one element of the written-to tensor refers to a single memory location",),
    silent=True,
    cause=(
        "The weight step keeps the first microbatch's gradient as .grad and adds the others in place. The backward "
        "pass of a sum gives the same tensor to each term, which may also be a stage's receive buffer."
    ),
    change="A weight's first gradient is cloned before it becomes .grad.",
    affected=Releases("2.9"),
    patches=(
        Edit(
            "torch.distributed.pipelining._backward:stage_backward_weight",
            "copy_first_gradient",
            replace=branch_on("weight grad"),
        ),
    ),
)
