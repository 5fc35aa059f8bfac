from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import REVIEW_ONLY, Stage, Step

FIX = Fix(
    id="norm-backward-weights",
    symptom="The backward pass of layer_norm raises, or is wrong, for a weight or a bias that is not replicated",
    errors=("to be of same shape as normalized_shape",),
    silent=True,
    cause="The strategy of the forward op replicates them. That of the backward op takes them as they come.",
    change="They are replicated for the backward op too.",
    workaround=REVIEW_ONLY,
    affected=Releases("2.9", "2.11"),
    patches=(
        Step(
            Stage.REVIEW,
            "keeps_parameter_cut",
            aten("native_layer_norm_backward.default _fused_rms_norm_backward.default"),
        ),
    ),
    landmarks=("torch.distributed.tensor._ops._math_ops:_common_norm_backward_strategy",),
)
