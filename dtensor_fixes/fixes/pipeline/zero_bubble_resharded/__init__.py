from dtensor_fixes.patching.anchors import TOP_LEVEL, branch_on
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="zero-bubble-resharded",
    symptom="Zero-bubble schedules lose gradients of layers that FSDP reshards after the forward pass, as by default",
    errors=("KeyError",),
    silent=True,
    cause=(
        "Both halves of the split backward pass look for the stage's parameters() in the graph. After a reshard "
        "those are the sharded ones, and the graph has the unsharded ones."
    ),
    change=(
        "Each half first unshards the layers that train; the stage keeps them so after a backward pass anyway. If "
        "the stage's own module is not an FSDP module, nothing would reduce the gradients, so that is refused."
    ),
    affected=Releases("2.10"),
    patches=(
        Edit(
            "torch.distributed.pipelining.stage:_PipelineStageBase.backward_maybe_with_nosync",
            "unshard_for_split_backward",
            before=branch_on("DistributedDataParallel", inside=TOP_LEVEL),
            reads=("torch.distributed.fsdp._fully_shard._fsdp_param_group:FSDPParamGroup.is_unsharded",),
        ),
    ),
)
