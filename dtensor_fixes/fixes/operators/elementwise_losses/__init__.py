from dtensor_fixes.patching.record import Entry, Fix, Releases, aten
from dtensor_fixes.sharding.kinds import MISSING_STRATEGIES, Stage, Step

_LOSSES = aten("""
    binary_cross_entropy.default binary_cross_entropy_with_logits.default huber_loss.default mse_loss.default
    smooth_l1_loss.default soft_margin_loss.default
""")
_GRADIENTS = aten("""
    binary_cross_entropy_backward.default huber_loss_backward.default mse_loss_backward.default
    smooth_l1_loss_backward.default soft_margin_loss_backward.default
""")

FIX = Fix(
    id="elementwise-losses",
    symptom="The gradient of a mean mse_loss, huber_loss or binary_cross_entropy over a sharded batch is too large",
    errors=("does not have a sharding strategy",),
    silent=True,
    cause=(
        "From 2.11 these ops are planned through their decompositions and then run on local tensors, so a mean divides "
        "by the size of the shard. Earlier releases have no strategy for them."
    ),
    change="Where torch has no sound plan they get strategies, and a mean divides by the global size.",
    affected=Releases("2.9"),
    patches=(
        Entry(MISSING_STRATEGIES, "loss", _LOSSES),
        Step(Stage.REVIEW, "averages_uneven_shards", _LOSSES, concerns="Partial"),
        Entry(MISSING_STRATEGIES, "loss_gradient", _GRADIENTS),
        Step(Stage.REROUTE, "uneven_mean_as_sum", _LOSSES),
        Step(Stage.REROUTE, "mean_gradient_as_sum", _GRADIENTS),
    ),
    requires=("decomposition-sizes", "strided-result-order"),
)
