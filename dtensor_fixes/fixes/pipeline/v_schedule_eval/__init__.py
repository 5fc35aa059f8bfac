from dtensor_fixes.patching.anchors import START
from dtensor_fixes.patching.record import Edit, Fix, Releases

_STAGE = "torch.distributed.pipelining.stage:_PipelineStageBase"

FIX = Fix(
    id="v-schedule-eval",
    symptom="A V-shaped schedule cannot run without a backward pass, as in eval()",
    errors=("can't steal_bwd_input if this stage doesn't have backward",),
    cause="The backward actions are skipped, but two neighbouring stages on one rank still hand over their gradients.",
    change="Without a backward pass there is nothing to hand over, as there is nothing to send.",
    affected=Releases("2.9"),
    patches=(
        Edit(f"{_STAGE}.get_local_bwd_output", "give_no_gradients", before=START),
        Edit(f"{_STAGE}.set_local_bwd_input", "take_no_gradients", before=START),
    ),
)
