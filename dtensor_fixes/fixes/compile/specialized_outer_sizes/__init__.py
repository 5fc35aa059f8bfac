from dtensor_fixes.patching.anchors import branch_on
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="specialized-outer-sizes",
    symptom="A compiled function raises on a DTensor that an earlier graph returned with dynamic sizes",
    errors=("wrapped outputs, got",),
    cause=(
        "Such a DTensor has symbolic sizes, and its local tensor static ones. AOTAutograd counts the symbols that the "
        "graph must return, and then guards on whether the two are equal, which turns those symbols into numbers."
    ),
    change="A DTensor takes its sizes from its local tensor only where they are known to be equal without a guard.",
    affected=Releases("2.14"),
    patches=(
        Edit(
            "torch._functorch._aot_autograd.subclass_utils:_find_attr_matching_outer_metadata",
            "compare_without_guard",
            before=branch_on("_safe_metadata_eq"),
        ),
    ),
)
