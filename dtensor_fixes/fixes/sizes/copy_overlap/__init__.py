from dtensor_fixes.patching.anchors import branch_on
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="copy-overlap",
    symptom="A compiled copy_ into an expanded tensor with a data-dependent size is accepted and gives wrong numbers",
    silent=True,
    cause=(
        "The meta kernel of copy_ skips its overlap check when the destination has an unbacked size, and counts on "
        "the real copy_ to raise. Functionalization removes that copy_, so nothing is left to refuse the write."
    ),
    change=(
        "The meta kernel states eager's overlap rule as a symbolic condition and passes it to torch._check. A certain "
        "overlap is refused while tracing, a safe layout adds nothing to the graph, and any other becomes a runtime "
        "assertion."
    ),
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#122477",),
    patches=(
        Edit("torch._meta_registrations:meta_copy_", "check_overlap", replace=branch_on("_debug_has_internal_overlap")),
    ),
)
