from dtensor_fixes.patching.anchors import TOP_LEVEL, return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases
from dtensor_fixes.sharding.kinds import PROPAGATOR, SINGLE_DIM_STRATEGIES

_OPS = "torch.distributed.tensor._ops._matrix_ops"
_OLDEST = Releases("2.9", "2.9")
_WITH_BASES = Releases("2.10", "2.13")

# Each strategy, what goes before its end, and the releases that have it in that form.
_EDITS = (
    ("scaled_dot_product_cudnn_attention_strategy", "add_cudnn_bias", _OLDEST),
    ("_scaled_dot_product_cudnn_attention_base_strategies", "add_cudnn_bias", _WITH_BASES),
    ("scaled_dot_product_cudnn_attention_single_dim_strategy", "broadcast_short_bias", SINGLE_DIM_STRATEGIES),
    ("scaled_scaled_dot_product_cudnn_attention_backward_strategy", "broadcast_bias_in_backward", _OLDEST),
    ("_scaled_dot_product_cudnn_attention_backward_base_strategies", "broadcast_bias_in_backward", _WITH_BASES),
    (
        "scaled_dot_product_cudnn_attention_backward_single_dim_strategy",
        "broadcast_short_bias_in_backward",
        SINGLE_DIM_STRATEGIES,
    ),
    ("scaled_dot_product_efficient_attention_strategy", "keep_sequence_whole", _OLDEST),
    ("scaled_dot_product_efficient_attention_backward_strategy", "keep_sequence_whole_in_backward", _OLDEST),
    ("scaled_dot_product_efficient_attention_backward_strategy", "omit_unwanted_bias_gradient", _OLDEST),
    (
        "_scaled_dot_product_efficient_attention_backward_base_strategies",
        "omit_unwanted_bias_gradient",
        Releases("2.10", "2.11"),
    ),
    (
        "scaled_dot_product_efficient_attention_backward_single_dim_strategy",
        "omit_unwanted_bias_gradient_in_single_dim",
        SINGLE_DIM_STRATEGIES,
    ),
)

FIX = Fix(
    id="attention-bias",
    symptom="cuDNN attention and efficient attention raise for a mask",
    errors=(
        "input_specs(3) != strategies(4",
        "does not have an associated TensorMeta",
        "must match the existing size",
        "Sharding propagation failed",
        "mixes None with placements across mesh dims",
    ),
    cause=(
        "Their strategies leave the mask out, shard one of two dimensions as if it had four, or expect a gradient "
        "for it that was not asked for."
    ),
    change="The mask is sharded like the queries along the dimensions that it has, and replicated where it broadcasts.",
    affected=Releases("2.9"),
    patches=tuple(
        Edit(f"{_OPS}:{name}", by, releases, before=return_of(inside=TOP_LEVEL)) for name, by, releases in _EDITS
    ),
    landmarks=(f"{PROPAGATOR}._create_output_spec_with_new_tensor_meta",),
    # attention-dropout puts the wanted gradients into the key of the backward op's plans.
    requires=("attention-dropout", "kernel-layouts"),
)
