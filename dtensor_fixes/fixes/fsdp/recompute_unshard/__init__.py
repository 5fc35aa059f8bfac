from dtensor_fixes.fixes.fsdp.targets import STATE
from dtensor_fixes.patching.anchors import branch_on, return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="recompute-unshard",
    symptom="Activation checkpointing around a unit fails after two forward passes, as in DPO",
    errors=("got mixed torch.Tensor and DTensor",),
    cause=(
        "The backward of the second pass reshards the unit. The recomputation of the first takes it to be unsharded, "
        "since the unit's backward has begun."
    ),
    change="The recomputation gathers the parameters if they are sharded.",
    affected=Releases("2.9", "2.10"),
    patches=(Edit(f"{STATE}._pre_forward", "gather_again", before=return_of(inside=branch_on("PRE_BACKWARD"))),),
)
