from dtensor_fixes.patching.anchors import return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="all-reduce-strides",
    symptom="Compiled code takes the wrong layout for the all-reduce of a transposed tensor",
    errors=("view size is not compatible",),
    cause="The result is contiguous, but the meta kernel gives it the strides of the input.",
    change="The meta kernel's result is contiguous too.",
    affected=Releases("2.9", "2.10"),
    patches=(
        Edit(
            "torch.distributed._functional_collectives:_all_reduce_meta",
            "contiguous_result",
            replace=return_of(),
        ),
    ),
)
