from dtensor_fixes.patching.record import Entry, Fix, Releases, Wrap, aten
from dtensor_fixes.sharding.kinds import HANDLERS

FIX = Fix(
    id="found-inf-reduction",
    symptom="With GradScaler, one rank skips a step for an overflow that the others do not hear of",
    errors=("got mixed torch.Tensor and DTensor",),
    silent=True,
    cause=(
        "The flag is reduced over the mesh dimensions that shard the first gradient. Others may be sharded where that "
        "one is replicated, or lie on another mesh."
    ),
    change="It is reduced over all ranks that share out any of the gradients.",
    affected=Releases("2.9"),
    patches=(
        Entry(HANDLERS, "found_inf_reduce_handler", aten("_amp_foreach_non_finite_check_and_unscale_.default")),
        Wrap("torch.amp.grad_scaler:GradScaler._unscale_grads_", "noting_parameters"),
    ),
)
