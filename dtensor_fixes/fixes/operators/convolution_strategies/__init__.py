from dtensor_fixes.patching.anchors import START
from dtensor_fixes.patching.record import Edit, Entry, Fix, Releases, aten, attributes
from dtensor_fixes.sharding.kinds import DISPATCHER, STRATEGIES, Stage, Step

_CONVOLUTIONS = aten("convolution.default convolution_backward.default")
_MODULE = "torch.distributed.tensor._tp_conv"
_READS = attributes(DISPATCHER, "unwrap_to_op_info redistribute_local_args wrap _custom_op_handlers")

FIX = Fix(
    id="convolution-strategies",
    symptom="A convolution is wrong or raises for almost any placement but a sharded batch",
    errors=("Given groups=", "for tensor parallel convolution"),
    silent=True,
    cause=(
        "Its rule gives the result the placements of the input, whatever those of the weight and the bias, and its "
        "handler runs on the local tensors as they are."
    ),
    change=(
        "There are strategies for the batch, the output channels, the input channels and the groups, and the handler "
        "follows the plan. Torch's exchange of borders is kept for the sharded widths that it is right for."
    ),
    affected=Releases("2.9"),
    patches=(
        Entry(STRATEGIES, "convolution", _CONVOLUTIONS),
        Step(Stage.AMEND, "with_local_groups", _CONVOLUTIONS),
        Step(Stage.REVIEW, "cuts_channels_badly", _CONVOLUTIONS),
        Edit(f"{_MODULE}:convolution_handler", "follow_plan", before=START, reads=_READS),
        Edit(f"{_MODULE}:convolution_backward_handler", "follow_plan", before=START, reads=_READS),
    ),
    requires=("strided-result-order",),
    pinned_by=("test/distributed/tensor/test_dtensor_ops.py::dtensor_fails",),
)
