from dtensor_fixes.patching.anchors import statement_calling
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="zero-bubble-ddp",
    symptom="Zero-bubble schedules never average the gradients of a stage under DistributedDataParallel",
    silent=True,
    cause=(
        "DDP reduces a gradient from a hook on its accumulation. The weight step assigns .grad itself, so no hook "
        "runs, and the replicas of every stage but the first drift apart."
    ),
    change="After the last weight step, a backward pass of zeros runs the hooks.",
    affected=Releases("2.9"),
    patches=(
        Edit(
            "torch.distributed.pipelining.stage:_PipelineStageBase.backward_maybe_with_nosync",
            "reduce_after_last_weight_step",
            before=statement_calling("prepare_for_backward"),
        ),
    ),
)
