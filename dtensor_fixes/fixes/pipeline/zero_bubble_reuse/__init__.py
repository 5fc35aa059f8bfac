from dtensor_fixes.patching.anchors import TOP_LEVEL, argument_of, call_of, return_of, value_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_BACKWARD = "torch.distributed.pipelining._backward"
_WEIGHT_STEP = f"{_BACKWARD}:stage_backward_weight"

FIX = Fix(
    id="zero-bubble-reuse",
    symptom="Zero-bubble schedules give wrong gradients, or fail, if a stage uses a layer twice",
    errors=("Trying to backward through the graph a second time",),
    silent=True,
    cause=(
        "The weight step starts from every use of a weight, and so runs the nodes between two uses. That frees what "
        "the layers in between still need. A weight can also land in two groups, and be counted in both. Before 2.13, "
        "a later use's gradient is moreover added to an earlier one's a second time."
    ),
    change=(
        "All weights with several uses form one group, which runs first and keeps the graph for the others. Each use "
        "starts from the gradient that the input step saved for it."
    ),
    affected=Releases("2.9"),
    patches=(
        Edit(f"{_BACKWARD}:get_param_groups", "reused_weights_first", replace=value_of(return_of(inside=TOP_LEVEL))),
        Edit(_WEIGHT_STEP, "with_saved_gradients", Releases("2.9", "2.12"), replace=call_of("grad")),
        Edit(_WEIGHT_STEP, "or_others_need_it", Releases("2.13"), replace=argument_of(call_of("grad"), "retain_graph")),
    ),
    requires=("zero-bubble-outputs",),
    requires_on=Releases("2.9", "2.11"),
)
