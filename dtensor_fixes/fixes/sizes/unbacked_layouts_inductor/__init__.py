from dtensor_fixes.fixes.sizes.calls import GUARD_ERROR
from dtensor_fixes.patching.anchors import assignment_to, return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_SAME_ORDERED = "torch._inductor.ir:FlexibleLayout.same_ordered"

FIX = Fix(
    id="unbacked-layouts-inductor",
    symptom="Inductor does not compile bmm, or unfused attention, on a CPU if a matrix has a data-dependent size",
    errors=(GUARD_ERROR,),
    cause=(
        "To choose the layout of an operand that it has yet to compute, the lowering asks whether a size is 1 and "
        "compares strides with sizes. To keep the order of unbacked strides, Inductor asks for their values."
    ),
    change="Where there is no answer, make the operand contiguous, and order the strides as at a typical size.",
    affected=Releases("2.9"),
    patches=(
        Edit("torch._inductor.kernel.bmm:tuned_bmm", "prefer_known_layouts", replace=return_of(using="sizes strides")),
        Edit(_SAME_ORDERED, "estimate_strides", Releases("2.9", "2.11"), before=assignment_to("stride")),
        Edit(_SAME_ORDERED, "take_stride_hints", Releases("2.12"), replace=assignment_to("stride")),
    ),
)
