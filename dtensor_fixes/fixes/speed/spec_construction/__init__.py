from dtensor_fixes.patching.anchors import START, assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

_SPEC = "torch.distributed.tensor._dtensor_spec:DTensorSpec"

FIX = Fix(
    id="spec-construction",
    symptom="from_local, redistribute and planning spend much of their host time on making specs",
    cause=(
        "Each new spec works out the default shard order of its placements and then verifies it. Each of its fields "
        "is set through checks that are meant for later changes, one of which runs an import statement."
    ),
    change=(
        "Default orders are cached, and not verified. While a spec is being made, only a given shard order and "
        "metadata of an unusual type go through the checks."
    ),
    affected=Releases("2.11"),
    reports=("pytorch/pytorch#109477",),
    patches=(
        Edit(f"{_SPEC}.__post_init__", "set_default_order", replace=assignment_to("self.shard_order")),
        Edit(f"{_SPEC}.__setattr__", "set_first_value", before=START),
    ),
    witnesses=(f"{_SPEC}.compute_default_shard_order", f"{_SPEC}._verify_shard_order"),
)
