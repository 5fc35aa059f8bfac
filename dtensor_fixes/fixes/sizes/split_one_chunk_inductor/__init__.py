from dtensor_fixes.patching.anchors import assignment_to, value_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="split-one-chunk-inductor",
    symptom="Inductor guards on the number of chunks of a split even when that is provably one",
    errors=("ConstraintViolationError: Constraints violated",),
    cause=(
        "Inductor does not use the decomposition of split. Its lowering counts the chunks again, with the same "
        "guard on ceil(length / split_size)."
    ),
    change=(
        "The lowering takes the count to be 1, without a guard, if the length is statically known to be at most "
        "split_size, or split_size is max(length, 1)."
    ),
    affected=Releases("2.9"),
    patches=(Edit("torch._inductor.lowering:split", "count_one_chunk", replace=value_of(assignment_to("chunks"))),),
    # The decomposition has guarded before the lowering runs.
    requires=("split-one-chunk",),
)
