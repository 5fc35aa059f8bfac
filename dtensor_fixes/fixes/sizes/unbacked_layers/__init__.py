from dtensor_fixes.fixes.sizes.calls import GUARD_ERROR, call_rules
from dtensor_fixes.patching.record import DECOMPOSITIONS, KERNELS, Entry, Fix, Releases, aten

FIX = Fix(
    id="unbacked-layers",
    symptom="Norms, feature dropout and embedding_bag do not compile over a data-dependent batch",
    errors=(GUARD_ERROR,),
    cause=("They return early for an empty input, refuse a single value per channel, or compare two unbacked sizes."),
    change="Make the checks runtime assertions, and use formulas that hold for an empty batch too.",
    workaround=(
        "Some of the guards are in C++ or in Python functions that eager code shares. A Python kernel, or a rule in "
        "Dynamo, stands in for those."
    ),
    affected=Releases("2.9"),
    patches=(
        call_rules("meta_overrides.layers:layer_calls"),
        Entry(DECOMPOSITIONS, "meta_overrides.layers:channel_shuffle", aten("channel_shuffle.default")),
        Entry(DECOMPOSITIONS, "meta_overrides.layers:max_unpool", aten("max_unpool2d.default max_unpool3d.default")),
        Entry(KERNELS, "meta_overrides.layers:alpha_dropout", aten("alpha_dropout.default")),
        Entry(KERNELS, "meta_overrides.layers:batch_norm", aten("batch_norm.default")),
        Entry(KERNELS, "meta_overrides.layers:feature_alpha_dropout", aten("feature_alpha_dropout.default")),
        Entry(KERNELS, "meta_overrides.layers:feature_dropout", aten("feature_dropout.default")),
        Entry(KERNELS, "meta_overrides.layers:instance_norm", aten("instance_norm.default")),
        Entry(
            KERNELS,
            "meta_overrides.layers:upsample",
            aten("_upsample_bilinear2d_aa.default _upsample_bicubic2d_aa.default"),
        ),
    ),
)
