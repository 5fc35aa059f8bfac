from dtensor_fixes.patching.anchors import (
    START,
    argument_of,
    branch_on,
    call_of,
)
from dtensor_fixes.patching.record import Edit, Fix, Releases

_STAGE = "torch.distributed.pipelining.stage"
_TRACED_INPUTS = f"{_STAGE}:_PipelineStage._create_act_recv_info"
_REQUIRING_GRAD = argument_of(call_of("requires_grad_"), 0)
_META_REQUIRING_GRAD = argument_of(call_of("_TensorMeta"), "requires_grad")
# From 2.12, the stages agree beforehand on which gradients they exchange.
_WITHOUT_METADATA, _WITH_METADATA = Releases("2.10", "2.11"), Releases("2.12", "2.12")

FIX = Fix(
    id="gradless-stage-values",
    symptom="A pipeline cannot train if stages pass on a mask or indices, or a zero-bubble stage takes a plain number",
    errors=(
        "only Tensors of floating point",
        "is expecting to send gradients to stage",
        "does not require grad and does not have a grad_fn",
        "object has no attribute 'requires_grad'",
    ),
    cause="Everything that a stage receives, takes or returns is assumed to be a tensor that has a gradient.",
    change="Integers, booleans, outputs of frozen layers and values that are no tensors stay out of the backward pass.",
    affected=Releases("2.10", "2.12"),
    patches=(
        Edit("torch.distributed.pipelining._backward:stage_backward_input", "leave_out_gradless", before=START),
        Edit(
            f"{_STAGE}:PipelineStage._prepare_forward_infra",
            "if_buffer_can",
            _WITHOUT_METADATA,
            replace=_REQUIRING_GRAD,
        ),
        Edit(
            f"{_STAGE}:_PipelineStageBase.set_local_fwd_input",
            "if_tensor_can",
            _WITHOUT_METADATA,
            replace=_REQUIRING_GRAD,
        ),
        Edit(_TRACED_INPUTS, "if_example_can", replace=_REQUIRING_GRAD),
        Edit(_TRACED_INPUTS, "if_example_can", _WITH_METADATA, replace=_META_REQUIRING_GRAD),
        Edit(
            f"{_STAGE}:_PipelineStage._create_act_send_info",
            "if_output_can",
            _WITH_METADATA,
            replace=_META_REQUIRING_GRAD,
        ),
        Edit(
            f"{_STAGE}:_PipelineStageBase.get_bwd_send_ops",
            "skip_missing_gradient",
            _WITH_METADATA,
            before=branch_on("isinstance grad"),
        ),
    ),
    # Up to 2.11 the stage before still waits for a gradient, and gets zeros. On 2.12 only those that it does not
    # wait for may be missing.
    requires=("unused-stage-input",),
)
