from dtensor_fixes.patching.anchors import branch_on
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="global-shape-guard",
    symptom="A compiled function is reused for a DTensor of another shape, if this rank's shard has the same",
    silent=True,
    cause=(
        "Dynamo guards on the local tensor, and on the spec without its shape. Seven rows and eight leave the first "
        "of two ranks with four, so it runs the graph for seven, with its divisors, padding and result shapes."
    ),
    change="The DTensor itself is guarded on too, as any other tensor is.",
    affected=Releases("2.10"),
    patches=(
        Edit(
            "torch._dynamo.variables.builder:VariableBuilder.wrap_tensor",
            "guard_on_global_shape",
            before=branch_on("is_dtensor", inside=branch_on("is_traceable_wrapper_subclass")),
        ),
    ),
)
