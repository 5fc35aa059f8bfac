from dtensor_fixes.patching.anchors import assignment_to, branch_on
from dtensor_fixes.patching.record import Edit, Fix, Releases

_WEIGHT_STEP = "torch.distributed.pipelining._backward:stage_backward_weight"

FIX = Fix(
    id="zero-bubble-outputs",
    symptom="Zero-bubble schedules give wrong weight gradients for an op or a compiled block with several outputs",
    errors=("The size of tensor a", "Mismatch in shape"),
    silent=True,
    cause="The weight step adds up the gradients of a node's outputs, and passes the sum as that of the first.",
    change="Each output gets its own gradient.",
    affected=Releases("2.9", "2.11"),
    reports=("pytorch/pytorch#170277",),
    patches=(
        Edit(_WEIGHT_STEP, replace=assignment_to("non_none_grads")),
        Edit(_WEIGHT_STEP, "one_edge_per_output", replace=branch_on("non_none_grads")),
    ),
)
