from dtensor_fixes.fixes.fsdp.targets import PARAM
from dtensor_fixes.patching.anchors import START
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="skipped-unit",
    symptom="Gradient accumulation under mixed precision fails if a unit has not run yet",
    errors=("object has no attribute '_unsharded_param'",),
    cause="A backward pass without a reduction widens each unsharded gradient. A unit that never ran has none.",
    change="A parameter that was never gathered is passed over.",
    affected=Releases("2.9", "2.14"),
    reports=("pytorch/pytorch#194058",),
    patches=(Edit(f"{PARAM}.to_accumulated_grad_if_needed", "skip_if_never_gathered", before=START),),
)
