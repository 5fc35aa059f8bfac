from dtensor_fixes.fixes.fsdp.targets import PARAM
from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

_INNER_GRADIENT = f"{PARAM}._get_grad_inner_tensor"

FIX = Fix(
    id="tp-reduce-dtype",
    symptom="Gradients are summed over the tensor-parallel ranks in param_dtype, whatever reduce_dtype is",
    silent=True,
    cause=(
        "A weight that TP replicates, such as a norm's under sequence parallelism, has a Partial gradient. FSDP "
        "reduces that before it casts to reduce_dtype."
    ),
    change="Such a gradient is widened first. The other gradients of the unit are not copied.",
    affected=Releases("2.9", "2.14"),
    reports=("pytorch/pytorch#190626",),
    patches=(
        Edit(
            _INNER_GRADIENT,
            "widen_before_reducing",
            before=assignment_to("grad", using="redistribute", without="target_placements"),
        ),
        Edit(
            _INNER_GRADIENT,
            "widen_before_reducing_outside_dp",
            Releases("2.12", "2.14"),
            before=assignment_to("grad", using="redistribute target_placements"),
        ),
    ),
    landmarks=(f"{PARAM}.init_dtype_attrs",),
    requires=("mixed-gradient-dtypes",),
)
