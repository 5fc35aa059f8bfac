from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="split-one-chunk",
    symptom="Tensor.split guards on a dynamic size even when the whole tensor provably fits in one chunk",
    errors=("ConstraintViolationError: Constraints violated",),
    cause=(
        "The decomposition of split guards on ceil(length / split_size). The shape solver cannot reduce that to 1 "
        "when split_size is the length itself, and the guard then violates the range given to mark_dynamic."
    ),
    change=(
        "If the length is statically known to be at most split_size, or split_size is max(length, 1), the "
        "decomposition returns one view of the whole tensor before it divides."
    ),
    affected=Releases("2.9"),
    patches=(Edit("torch._decomp.decompositions:split", "return_one_chunk", after=assignment_to("dim_size")),),
)
