from dtensor_fixes.patching.record import DecorateCompiler, Fix, Releases

FIX = Fix(
    id="copy-overlap",
    symptom="A compiled copy_ into an expanded tensor with a data-dependent size is accepted and gives wrong numbers",
    silent=True,
    cause=(
        "The meta kernel of copy_ skips its overlap check when the destination has an unbacked size, and counts on "
        "the real copy_ to raise. Functionalization removes that copy_, so nothing is left to refuse the write."
    ),
    change=(
        "State eager's overlap rule as a symbolic condition and pass it to torch._check. A certain overlap is refused "
        "while tracing, a safe layout adds nothing, and any other becomes a runtime assertion."
    ),
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#122477",),
    patches=(
        DecorateCompiler(
            "torch._meta_registrations:meta_copy_",
            by="meta_overrides.copy:refuse_overlap",
            tables="dtensor_fixes.fixes.sizes.kernel_tables:copy_kernel_tables",
        ),
    ),
)
