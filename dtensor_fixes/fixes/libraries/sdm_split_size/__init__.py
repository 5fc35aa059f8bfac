from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="sdm-split-size",
    library="structured-data-models",
    symptom="Chunked processors guard on a dynamic row count even when all rows provably fit in one chunk",
    errors=("ConstraintViolationError: Constraints violated",),
    cause=(
        "split_size balances its chunks with two ceiling divisions. With a symbolic row count the result is an "
        "expression that the shape solver cannot reduce to that count, so splitting by it adds a guard."
    ),
    change="Return the item count itself, before those divisions, when it is statically known to fit in one chunk.",
    affected=Releases("0.2"),
    reports=("NVIDIA/structured-data-models#1359",),
    patches=(Edit("sdm._memory:split_size", "return_one_chunk", before=assignment_to("num_chunks")),),
    # Splitting by the row count itself would still guard.
    requires=("split-one-chunk",),
)
