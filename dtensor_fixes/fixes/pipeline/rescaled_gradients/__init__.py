from dtensor_fixes.patching.anchors import START, branch_on, statement_calling, value_of
from dtensor_fixes.patching.record import Edit, Fix, Releases, attributes

_SCHEDULES = "torch.distributed.pipelining.schedules"
_SCALE = "torch.distributed.pipelining.stage:_PipelineStageBase.scale_grads"
_CHECKING = statement_calling("_check_inputs")
_READS = attributes(f"{_SCHEDULES}:_PipelineSchedule", "scale_grads _has_backward _n_microbatches")

FIX = Fix(
    id="rescaled-gradients",
    symptom="A second step() of a pipeline, or an eval(), shrinks the gradients that have been accumulated",
    silent=True,
    cause=(
        "With scale_grads, which is the default, each stage ends by dividing all of .grad by the number of "
        "microbatches: also what earlier steps left there, and also if it ran no backward pass. A weight that two "
        "stages of one rank share is divided twice. On 2.9, DualPipeV never divides after a weight step."
    ),
    change=(
        "A step first multiplies the gradients that it finds by the number of microbatches, which takes no memory. "
        "Only a stage that ran backward divides, and a shared weight is divided by the last of its stages."
    ),
    affected=Releases("2.9"),
    reports=("pytorch/torchtitan#1733",),
    # In the schedules that are known to divide, so that a subclass which runs its own microbatches is left alone.
    patches=(
        Edit(f"{_SCHEDULES}:ScheduleGPipe._step_microbatches", "prepare_stage", after=_CHECKING, reads=_READS),
        Edit(f"{_SCHEDULES}:Schedule1F1B._step_microbatches", "prepare_stage", after=_CHECKING),
        Edit(f"{_SCHEDULES}:PipelineScheduleMulti._step_microbatches", "prepare_stages", after=_CHECKING),
        Edit(f"{_SCHEDULES}:_PipelineScheduleRuntime._step_microbatches", "prepare_stages", after=_CHECKING),
        Edit(
            f"{_SCHEDULES}:_PipelineScheduleRuntime._step_microbatches",
            "scale_after_last_weight_step",
            Releases("2.9", "2.9"),
            after=statement_calling("backward_weight_one_chunk"),
        ),
        Edit(_SCALE, "only_after_backward", before=START),
        Edit(_SCALE, "in_the_last_stage", replace=value_of(branch_on("p grad"))),
    ),
)
