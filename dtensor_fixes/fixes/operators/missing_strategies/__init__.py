from dtensor_fixes.patching.record import Entry, Fix, Releases, aten
from dtensor_fixes.sharding.cuda_ops import ATTENTION
from dtensor_fixes.sharding.kinds import MISSING_STRATEGIES, PROPAGATOR, STRATEGIES, Stage, Step

_POINTWISE = aten("""
    celu elu elu_backward hardshrink hardshrink_backward hardsigmoid hardsigmoid_backward hardswish hardswish_backward
    hardtanh hardtanh_backward leaky_relu leaky_relu_backward logit_backward mish mish_backward softplus
    softplus_backward softshrink softshrink_backward threshold _prelu_kernel _prelu_kernel_backward
    complex polar floor_divide fmax fmin frexp gcd heaviside lcm ne logaddexp logaddexp2
    special_entr special_erfcx special_i0e special_i1 special_i1e special_log_ndtr special_ndtri special_xlog1py
    special_zeta
""")
_ALONG_DIMS = aten("cummax.default cummin.default cumprod.default logcumsumexp.default flip roll glu glu_backward")
_ORDER_STATISTICS = aten("kthvalue.default median.dim nanmedian.dim mode.default")
_INDEXED_UPDATES = aten("""
    index_add.default index_copy.default index_fill.int_Scalar index_fill.int_Tensor index_reduce.default
    scatter_reduce.two scatter.reduce scatter.value_reduce
""")
_SCATTERS = aten("scatter_.src scatter_.value")
_SPATIAL = aten("""
    avg_pool2d avg_pool2d_backward avg_pool3d avg_pool3d_backward
    _adaptive_avg_pool2d _adaptive_avg_pool2d_backward _adaptive_avg_pool3d _adaptive_avg_pool3d_backward
    max_pool2d_with_indices max_pool2d_with_indices_backward max_pool3d_with_indices max_pool3d_with_indices_backward
    reflection_pad1d reflection_pad1d_backward reflection_pad2d reflection_pad2d_backward
    reflection_pad3d reflection_pad3d_backward replication_pad1d replication_pad1d_backward
    replication_pad2d replication_pad2d_backward replication_pad3d replication_pad3d_backward
""")
# Later releases shard these by channel.
_RESAMPLING = aten("""
    adaptive_max_pool2d adaptive_max_pool2d_backward adaptive_max_pool3d adaptive_max_pool3d_backward
    max_unpool2d max_unpool3d upsample_linear1d upsample_linear1d_backward
    upsample_bilinear2d upsample_bilinear2d_backward upsample_trilinear3d upsample_trilinear3d_backward
    upsample_bicubic2d upsample_bicubic2d_backward upsample_nearest1d upsample_nearest1d_backward
    upsample_nearest2d upsample_nearest2d_backward upsample_nearest3d upsample_nearest3d_backward
    _upsample_nearest_exact1d _upsample_nearest_exact1d_backward _upsample_nearest_exact2d
    _upsample_nearest_exact2d_backward _upsample_nearest_exact3d _upsample_nearest_exact3d_backward
    _upsample_bilinear2d_aa _upsample_bilinear2d_aa_backward _upsample_bicubic2d_aa _upsample_bicubic2d_aa_backward
""")
_CPU_ATTENTION = aten("""
    _scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention_for_cpu_backward
""")
_GROUP_NORMS = aten("native_group_norm.default native_group_norm_backward.default")

FIX = Fix(
    id="missing-strategies",
    symptom="Activations, index_add, scatter_reduce, searchsorted and other ops refuse DTensors",
    errors=("does not have a sharding strategy",),
    cause="No strategy is registered for them, and their decomposition, if they have one, needs what has none either.",
    change=(
        "Each stays sharded along the dimensions that it does not work along, with no collective. A sound plan of "
        "torch's own is kept. Channels and heads are gathered where a rank would have none, which the kernels refuse."
    ),
    affected=Releases("2.9"),
    patches=(
        Entry(MISSING_STRATEGIES, "pointwise", _POINTWISE),
        Entry(MISSING_STRATEGIES, "log_sigmoid", aten("log_sigmoid_forward log_sigmoid_backward")),
        Entry(MISSING_STRATEGIES, "across_other_dims", _ALONG_DIMS),
        Entry(MISSING_STRATEGIES, "order_statistic", _ORDER_STATISTICS),
        Entry(MISSING_STRATEGIES, "indexed_update", _INDEXED_UPDATES),
        # Up to 2.13 these replicate the tensor that they write to.
        Entry(STRATEGIES, "indexed_update", _SCATTERS, Releases("2.9", "2.13")),
        Entry(MISSING_STRATEGIES, "windows", aten("unfold.default")),
        Entry(MISSING_STRATEGIES, "membership", aten("isin.Tensor_Tensor")),
        Entry(MISSING_STRATEGIES, "sorted_search", aten("searchsorted.Tensor")),
        Entry(MISSING_STRATEGIES, "by_sample", _SPATIAL),
        Step(Stage.REVIEW, "has_no_plane", _SPATIAL + _RESAMPLING),
        Entry(MISSING_STRATEGIES, "attention", _CPU_ATTENTION),
        Step(Stage.REVIEW, "has_no_channel", _CPU_ATTENTION + ATTENTION),
        Entry(MISSING_STRATEGIES, "group_norm", _GROUP_NORMS),
        Step(Stage.AMEND, "with_local_batch_size", aten("native_group_norm.default"), releases=Releases("2.9", "2.12")),
        Step(
            Stage.AMEND,
            "with_local_batch_size",
            aten("native_group_norm_backward.default"),
            releases=Releases("2.9", "2.15"),
        ),
        Step(Stage.LAY_OUT, "closing_gaps", _GROUP_NORMS, releases=Releases("2.9", "2.13")),
        Entry(MISSING_STRATEGIES, "embedding_bag", aten("_embedding_bag.default _embedding_bag_forward_only.default")),
        Entry(MISSING_STRATEGIES, "embedding_bag_backward", aten("_embedding_bag_backward.default")),
    ),
    landmarks=(
        "torch.distributed.tensor._ops._math_ops:group_norm_backward_strategy",
        "torch.distributed.tensor._ops._tensor_ops:scatter_strategy",
        f"{PROPAGATOR}.__init__",
    ),
    requires=("decomposition-sizes", "gathered-view-writes", "in-place-redistribution", "strided-result-order"),
    pinned_by=("test/distributed/tensor/test_dtensor_ops.py::dtensor_fails_no_strategy",),
)
