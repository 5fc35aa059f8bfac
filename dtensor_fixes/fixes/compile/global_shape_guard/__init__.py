from dtensor_fixes.patching.anchors import statement_calling
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="global-shape-guard",
    symptom="A compiled function is reused for a DTensor of another global shape, if the local shape is the same",
    silent=True,
    cause=(
        "Dynamo guards on the local tensor, and on the spec without its shape. With two ranks, the first holds four "
        "rows of a tensor of seven and of a tensor of eight. Given eight, it runs the graph for seven, with the wrong "
        "divisors, padding and result shapes."
    ),
    change="A sharded DTensor also gets the guard that any other tensor gets, which covers its global shape.",
    affected=Releases("2.10"),
    patches=(
        Edit(
            "torch._dynamo.variables.builder:VariableBuilder.wrap_tensor",
            "guard_on_global_shape",
            before=statement_calling("install_guard", using="DTENSOR_SPEC_MATCH"),
        ),
    ),
)
