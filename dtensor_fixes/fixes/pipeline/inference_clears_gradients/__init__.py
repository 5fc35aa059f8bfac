from dtensor_fixes.patching.anchors import loop_over, statement_calling
from dtensor_fixes.patching.record import Edit, Fix, Releases

_PIPELINING = "torch.distributed.pipelining"
_INITIALIZE = f"{_PIPELINING}.schedules:_PipelineSchedule._initialize_pp_stages"
_TRIAL_RUN = statement_calling("fork_rng")

FIX = Fix(
    id="inference-clears-gradients",
    symptom="A pipeline stage under FSDP loses its accumulated gradients to an eval() or to a new schedule",
    silent=True,
    cause=(
        "A schedule infers its stages' metadata on its first step, and again whenever it changes between training "
        "and evaluation. It then clears every gradient of an FSDP module, not just those of its trial run."
    ),
    change="Each stage's gradients are taken off its parameters before the trial run, and put back after the cleanup.",
    affected=Releases("2.12"),
    patches=(
        Edit(_INITIALIZE, "set_aside_for_manual_stages", Releases("2.12", "2.13"), before=_TRIAL_RUN),
        Edit(_INITIALIZE, "set_aside_for_pipeline_stages", Releases("2.14"), before=_TRIAL_RUN),
        Edit(
            f"{_PIPELINING}.stage:PipelineStage._post_metadata_inference_cleanup",
            "put_gradients_back",
            after=loop_over("modules"),
        ),
    ),
)
