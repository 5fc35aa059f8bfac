from dtensor_fixes.fixes.sizes.calls import GUARD_ERROR
from dtensor_fixes.patching.record import Decorate, Fix, Releases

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
        Decorate("torch._inductor.kernel.bmm:tuned_bmm", by="with_settled_layouts", tables="lowering_tables"),
        Decorate("torch._inductor.ir:FlexibleLayout.same_ordered", by="ordering_by_estimates"),
    ),
)
