from dtensor_fixes.fixes.sizes.calls import GUARD_ERROR
from dtensor_fixes.patching.anchors import assignment_to, branch_on, value_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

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
        Edit(
            "torch._inductor.kernel.bmm:tuned_bmm",
            "copy_if_layout_is_undecided",
            replace=value_of(branch_on("is_preferred_layout_as_bmm_input")),
        ),
        Edit("torch._inductor.ir:FlexibleLayout.same_ordered", "estimate_strides", before=assignment_to("stride")),
    ),
)
