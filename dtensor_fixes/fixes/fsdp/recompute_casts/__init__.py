from dtensor_fixes.fixes.fsdp.targets import STATE
from dtensor_fixes.patching.anchors import branch_on, return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_WHILE_RECOMPUTING = return_of(inside=branch_on("PRE_BACKWARD"))

FIX = Fix(
    id="recompute-casts",
    symptom="Activation checkpointing around a unit fails under mixed precision",
    errors=("Recomputed values for the following tensors have different metadata", "must have the same dtype"),
    cause="During the backward pass FSDP's forward hooks return early, before they cast the inputs and the output.",
    change="The recomputation casts as the forward pass did.",
    affected=Releases("2.9", "2.12"),
    reports=("pytorch/pytorch#159359",),
    patches=(
        Edit(f"{STATE}._pre_forward", "cast_recomputed_inputs", before=_WHILE_RECOMPUTING),
        Edit(f"{STATE}._post_forward", "cast_recomputed_output", before=_WHILE_RECOMPUTING),
    ),
)
