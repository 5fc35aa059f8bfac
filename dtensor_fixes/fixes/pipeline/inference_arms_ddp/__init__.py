from dtensor_fixes.patching.anchors import return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="inference-arms-ddp",
    symptom="A pipeline of stages under DistributedDataParallel fails on its second step",
    errors=("rebuilt parameter indices size is not", "failed to run forward"),
    cause=(
        "Metadata inference calls the module outside no_sync, so the reducer expects a backward pass. It takes the "
        "first microbatch for that, and then finds that it has seen every parameter twice."
    ),
    change="Metadata inference calls a DDP module under no_sync, as the forward pass of each microbatch does.",
    affected=Releases("2.12"),
    patches=(
        Edit("torch.distributed.pipelining.stage:PipelineStage._compute_outputs", "without_sync", before=return_of()),
    ),
)
