from dtensor_fixes.patching.record import Entry, Fix, Releases, aten
from dtensor_fixes.sharding.cuda_ops import VENDOR_BATCH_NORMS
from dtensor_fixes.sharding.kinds import STRATEGIES, Stage, Step

_NATIVE = aten("""
    native_batch_norm.default _native_batch_norm_legit.default _native_batch_norm_legit.no_stats
    _native_batch_norm_legit_no_training.default
""")
_CUDNN, _MIOPEN = aten("cudnn_batch_norm.default"), aten("miopen_batch_norm.default")
_WITH_UPDATE, _NO_UPDATE = aten("_batch_norm_with_update.default"), aten("_batch_norm_no_update.default")
_NATIVE_BACKWARD = aten("native_batch_norm_backward.default")
_BACKWARD = aten("cudnn_batch_norm_backward.default miopen_batch_norm_backward.default batch_norm_backward.default")

_WITHOUT_STRATEGIES = Releases("2.9", "2.12")
# Torch shards its native ops by channel only, and derives the plans of cuDNN's and MIOpen's from those.
_WITH_NATIVE_STRATEGIES = Releases("2.13")

FIX = Fix(
    id="batch-norm-strategies",
    symptom="Batch norm on a GPU loses its running statistics, is refused, or takes minutes to plan",
    errors=("does not have a sharding strategy",),
    silent=True,
    cause=(
        "The ops of cuDNN and MIOpen, and before 2.13 all batch norms, have no strategy. A plan is derived by tracing "
        "the decomposition for every combination of placements, and the statistics are updated in a copy."
    ),
    change="They stay sharded by channel. Before 2.13 they do so along any dimension in evaluation.",
    affected=Releases("2.9"),
    patches=(
        Entry(STRATEGIES, "batch_norm", _NATIVE + _MIOPEN, _WITHOUT_STRATEGIES),
        Entry(STRATEGIES, "batch_norm_by_channel", _MIOPEN, _WITH_NATIVE_STRATEGIES),
        Entry(STRATEGIES, "reserving_batch_norm", _NO_UPDATE),
        Entry(STRATEGIES, "reserving_batch_norm", _CUDNN, _WITHOUT_STRATEGIES),
        Entry(STRATEGIES, "reserving_batch_norm_by_channel", _CUDNN, _WITH_NATIVE_STRATEGIES),
        Entry(STRATEGIES, "reserving_batch_norm_by_channel", _WITH_UPDATE, _WITHOUT_STRATEGIES),
        Entry(STRATEGIES, "batch_norm_backward", _BACKWARD),
        Entry(STRATEGIES, "batch_norm_backward", _NATIVE_BACKWARD, _WITHOUT_STRATEGIES),
        Step(
            Stage.NORMALIZE,
            "as_refused_by_stock",
            _NATIVE + _CUDNN + _MIOPEN + _WITH_UPDATE + _NO_UPDATE + _NATIVE_BACKWARD + _BACKWARD,
            releases=Releases("2.9", "2.11"),
        ),
        Step(
            Stage.REVIEW,
            "leaves_rank_without_elements",
            VENDOR_BATCH_NORMS + _NATIVE + _WITH_UPDATE + _NO_UPDATE + _NATIVE_BACKWARD + _BACKWARD,
        ),
        Step(Stage.PREPARE, "dropping_unreported_statistics", _NATIVE_BACKWARD),
    ),
    landmarks=("torch.distributed.tensor._ops._math_ops:batch_norm_strategy",),
    requires=("in-place-redistribution", "kernel-layouts", "strided-result-order"),
)
