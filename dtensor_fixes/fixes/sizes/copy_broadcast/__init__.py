from dtensor_fixes.patching.anchors import branch_on
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="copy-broadcast",
    symptom="copy_ between tensors with different data-dependent sizes does not compile",
    errors=("Could not guard on data-dependent expression Eq(u0, u1)",),
    cause=(
        "The meta kernel of copy_ compares the two shapes with != to decide whether it must check broadcasting. "
        "With an unbacked size on either side, that comparison has no answer while tracing."
    ),
    change=(
        "Check broadcasting with the Python reference of expand, which turns what cannot be decided into a runtime "
        "assertion. Where the graph can break, the comparison is left to do that."
    ),
    affected=Releases("2.9", "2.11"),
    patches=(Edit("torch._meta_registrations:meta_copy_", "check_broadcast", replace=branch_on("intermediate size")),),
)
