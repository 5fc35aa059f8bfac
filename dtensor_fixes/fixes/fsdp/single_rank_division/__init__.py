from dtensor_fixes.fixes.fsdp.targets import COLLECTIVES
from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="single-rank-division",
    symptom="With one shard, set_gradient_divide_factor divides twice if sums are forced or in float16",
    silent=True,
    cause=(
        "The copy that stands in for the reduce-scatter divides by the factor. In these modes the divisions before and "
        "after the collective have already covered it."
    ),
    change="The copy divides only if nothing else does.",
    affected=Releases("2.10", "2.15"),
    patches=(Edit(f"{COLLECTIVES}:foreach_reduce", "divide_once", after=assignment_to("predivide_factor")),),
)
