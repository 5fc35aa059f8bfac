from dtensor_fixes.patching.record import Decorate, Fix, Releases

FIX = Fix(
    id="split-one-chunk-inductor",
    symptom="Inductor guards on the number of chunks of a split even when that is provably one",
    errors=("ConstraintViolationError: Constraints violated",),
    cause=(
        "Inductor does not use the decomposition of split. Its lowering counts the chunks again, with the same "
        "guard on ceil(length / split_size)."
    ),
    change="Lower such a split with the explicit list of its one size, for which nothing needs to be counted.",
    affected=Releases("2.9"),
    patches=(Decorate("torch._inductor.lowering:split", by="lower_one_chunk", tables="lowering_tables"),),
    requires=("split-one-chunk",),
)
