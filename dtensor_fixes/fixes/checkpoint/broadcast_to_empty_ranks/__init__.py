from dtensor_fixes.patching.anchors import argument_of, call_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="broadcast-to-empty-ranks",
    symptom="set_state_dict with broadcast_from_rank0 hangs on rank 0, and the other ranks go on without the weights",
    errors=("Optimizers are not passed in but optim_only is set to True",),
    silent=True,
    cause=(
        "Each rank takes an empty model state dict to mean that only the optimizers are loaded. With "
        "broadcast_from_rank0, that is what every rank but the first passes."
    ),
    change=(
        "With broadcast_from_rank0, rank 0 tells the others whether it has a model state dict, in one small broadcast."
    ),
    affected=Releases("2.9"),
    patches=(
        Edit(
            "torch.distributed.checkpoint.state_dict:set_state_dict",
            "as_rank0_decides",
            replace=argument_of(call_of("_verify_options"), "optim_only"),
        ),
    ),
)
