from dtensor_fixes.patching.anchors import START, branch_on, raise_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_STAGE = "torch.distributed.pipelining.stage:_PipelineStageBase"
_REFUSAL = raise_of(inside=branch_on("has_backward"))
# Up to 2.10 the refusal is an `assert`.
_ASSERTING, _RAISING = Releases("2.9", "2.10"), Releases("2.11")

FIX = Fix(
    id="v-schedule-eval",
    symptom="A V-shaped schedule cannot run without a backward pass, as in eval()",
    errors=("can't steal_bwd_input if this stage doesn't have backward",),
    cause="The backward actions are skipped, but two neighbouring stages on one rank still hand over their gradients.",
    change=(
        "Without a backward pass, get_local_bwd_output returns no gradients and set_local_bwd_input does nothing, just "
        "as nothing is sent between ranks."
    ),
    affected=Releases("2.9"),
    patches=(
        Edit(f"{_STAGE}.get_local_bwd_output", "give_none_without_backward", _ASSERTING, before=START),
        Edit(f"{_STAGE}.set_local_bwd_input", "take_none_without_backward", _ASSERTING, before=START),
        Edit(f"{_STAGE}.get_local_bwd_output", "give_no_gradients", _RAISING, replace=_REFUSAL),
        Edit(f"{_STAGE}.set_local_bwd_input", "take_no_gradients", _RAISING, replace=_REFUSAL),
    ),
)
