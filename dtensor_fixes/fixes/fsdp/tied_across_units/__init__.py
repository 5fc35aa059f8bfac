from dtensor_fixes.fixes.fsdp.targets import PARAM, STATE
from dtensor_fixes.patching.anchors import END, START, assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="tied-across-units",
    symptom="A weight that two units share is trained as two weights",
    silent=True,
    cause="Each call of fully_shard makes a sharded parameter of its own, which gets only that unit's gradient.",
    change=(
        "A forward pass that would train the two apart is refused with the way out, as from 2.12. Frozen weights, "
        "inference, and weights that were tied again after sharding still run."
    ),
    affected=Releases("2.9", "2.11"),
    patches=(
        Edit(f"{PARAM}.__init__", "remember_the_original", before=START),
        Edit(f"{STATE}._lazy_init", "find_tied_params", after=END),
        Edit(
            f"{STATE}._root_pre_forward", "refuse_to_untie", before=assignment_to("self._state_ctx.iter_forward_root")
        ),
    ),
)
