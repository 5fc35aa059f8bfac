from dtensor_fixes.patching.anchors import argument_of, assignment_to, call_of, value_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_BACKWARD = "torch.distributed.pipelining._backward"
_STAGE = "torch.distributed.pipelining.stage"
_ONE_CHUNK = f"{_STAGE}:_PipelineStageBase.backward_one_chunk"
_CACHING = assignment_to("self.bwd_cache[bwd_chunk_id]")
# From 2.12, the stages agree beforehand on which gradients they exchange.
_WITHOUT_METADATA, _WITH_METADATA = Releases("2.10", "2.11"), Releases("2.12", "2.12")

FIX = Fix(
    id="unused-stage-input",
    symptom="A pipeline fails if a stage leaves one of its inputs unused",
    errors=("is expecting to send gradients to stage", "appears to not have been used in the graph"),
    silent=True,
    cause=(
        "The stage before waits for a gradient for each of its outputs, and an unused input has none. On 2.12, a "
        "stage before on the same rank uses whatever its buffer held."
    ),
    change="The gradient of an unused input is zeros.",
    affected=Releases("2.10", "2.12"),
    reports=("pytorch/pytorch#152827",),
    patches=(
        Edit(_ONE_CHUNK, "zeros_like_unused_inputs", _WITHOUT_METADATA, before=_CACHING),
        Edit(
            f"{_BACKWARD}:stage_backward_input",
            "allow_unused_inputs",
            _WITHOUT_METADATA,
            replace=value_of(assignment_to("dinputs")),
        ),
        Edit(_ONE_CHUNK, "zeros_as_agreed", _WITH_METADATA, before=_CACHING),
        Edit(
            f"{_BACKWARD}:_autograd_grad_for_inputs",
            "always",
            _WITH_METADATA,
            replace=argument_of(call_of("grad"), "allow_unused"),
        ),
        Edit(
            f"{_STAGE}:PipelineStage._backward_metadata_inference",
            "expect_zeros_for_unused_inputs",
            _WITH_METADATA,
            after=assignment_to("input_grads"),
        ),
    ),
    # Torch 2.9 has the fault too, but its stages cannot connect over gloo, so nothing is proven there.
    landmarks=(f"{_STAGE}:_PipelineStageBase._get_init_p2p_neighbors_ops",),
)
