from dtensor_fixes.patching.record import DecorateCompiler, Fix, Releases

FIX = Fix(
    id="copy-broadcast",
    symptom="copy_ between tensors with different data-dependent sizes does not compile",
    errors=("Could not guard on data-dependent expression Eq(u0, u1)",),
    cause=(
        "The meta kernel of copy_ compares the two shapes with != to decide whether it must check broadcasting. "
        "With an unbacked size on either side, that comparison has no answer while tracing."
    ),
    change=(
        "Expand the source with the Python reference of expand first. That turns what cannot be decided into a "
        "runtime assertion, and leaves two identical shapes to compare."
    ),
    affected=Releases("2.9", "2.11"),
    patches=(
        DecorateCompiler(
            "torch._meta_registrations:meta_copy_",
            by="meta_overrides.copy:broadcast_source",
            tables="dtensor_fixes.fixes.sizes.kernel_tables:copy_kernel_tables",
        ),
    ),
)
