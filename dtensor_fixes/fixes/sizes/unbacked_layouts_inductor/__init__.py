from dtensor_fixes.fixes.sizes.calls import GUARD_ERROR
from dtensor_fixes.patching.anchors import assignment_to, return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_SAME_ORDERED = "torch._inductor.ir:FlexibleLayout.same_ordered"

FIX = Fix(
    id="unbacked-layouts-inductor",
    symptom="Inductor does not compile bmm, or unfused attention, on a CPU if a matrix has a data-dependent size",
    errors=(GUARD_ERROR,),
    cause=(
        "To choose the layout of an operand that it has yet to compute, tuned_bmm compares strides and sizes, which "
        "guards. FlexibleLayout.same_ordered asks for the values of strides in order to sort them. Neither has an "
        "answer for an unbacked size."
    ),
    change=(
        "tuned_bmm uses guard_or_false, so an operand whose layout cannot be decided is made contiguous. same_ordered "
        "sorts by estimates of the strides, which is safe because its buffer may have any layout."
    ),
    affected=Releases("2.9"),
    patches=(
        Edit("torch._inductor.kernel.bmm:tuned_bmm", "prefer_known_layouts", replace=return_of(using="sizes strides")),
        Edit(_SAME_ORDERED, "estimate_strides", Releases("2.9", "2.11"), before=assignment_to("stride")),
        Edit(_SAME_ORDERED, "take_stride_hints", Releases("2.12"), replace=assignment_to("stride")),
    ),
)
