from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import Stage, Step

FIX = Fix(
    id="negative-dims",
    symptom="cumsum, stack and index_select of a sharded tensor give wrong values for a negative dim",
    silent=True,
    cause=(
        "The strategies for scans, index_select and the gradients of select and slice compare a negative dim with the "
        "sharded one as it is. That for stack counts it from the end of the input rather than of the result."
    ),
    change="These ops are planned with the equivalent non-negative dim.",
    affected=Releases("2.9", "2.13"),
    patches=(
        Step(
            Stage.NORMALIZE,
            "with_dim_from_the_front",
            aten("cumprod.default cumsum.default index_select.default logcumsumexp.default stack.default"),
        ),
        Step(Stage.NORMALIZE, "with_dim_of_input_sizes", aten("select_backward.default slice_backward.default")),
    ),
    landmarks=("torch.distributed.tensor._ops._math_ops:common_reduction_strategy",),
)
