from dtensor_fixes.fixes.fsdp.targets import COLLECTIVES
from dtensor_fixes.patching.anchors import branch_on, value_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_IS_REORDERED = value_of(branch_on("fsdp_placement"))

FIX = Fix(
    id="post-forward-shard-dim",
    symptom="With reshard_after_forward as a number, backward fails for a parameter that is not sharded by rows",
    errors=("list index out of range",),
    cause="After the forward pass a rank keeps a flat piece of the parameter. The copy-out reorders it like a shard.",
    change="Flat pieces are copied out as they are.",
    affected=Releases("2.9", "2.15"),
    patches=(
        Edit(
            f"{COLLECTIVES}:foreach_all_gather_copy_out", "is_reordered", Releases("2.9", "2.14"), replace=_IS_REORDERED
        ),
        Edit(
            f"{COLLECTIVES}:_default_all_gather_output_fn",
            "is_reordered",
            Releases("2.15", "2.15"),
            replace=_IS_REORDERED,
        ),
    ),
)
