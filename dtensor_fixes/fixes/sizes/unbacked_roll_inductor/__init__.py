from dtensor_fixes.fixes.sizes.calls import GUARD_ERROR
from dtensor_fixes.patching.record import WATCH_COMPILER, Fix, Releases, Wrap

FIX = Fix(
    id="unbacked-roll-inductor",
    symptom="Inductor does not compile roll over a data-dependent number of rows",
    errors=(GUARD_ERROR,),
    cause="Inductor has a decomposition of its own for roll, which branches on whether the input is empty.",
    change="For an input that may be empty, gather with indices that are right for any length.",
    affected=Releases("2.16"),
    patches=(
        Wrap(
            "torch._inductor.decomposition:roll",
            by="meta_overrides.indexing:roll",
            tables="inductor_tables",
            observer=WATCH_COMPILER,
        ),
    ),
    requires=("unbacked-indexing",),
)
