from dtensor_fixes.fixes.fsdp.targets import GROUP
from dtensor_fixes.patching.anchors import START
from dtensor_fixes.patching.record import Edit, Fix, Releases, attributes

FIX = Fix(
    id="stale-prefetch",
    symptom="With reshard_after_forward as a number, a unit that the loss does not use breaks the next microbatch",
    errors=("split_with_sizes expects split_sizes to sum exactly to",),
    cause=(
        "The backward pass prefetches the unit over the smaller mesh and never uses it. Unless that backward is the "
        "last, the all-gather stays pending, and the next forward pass reads it as one over the whole mesh."
    ),
    change="Such an all-gather is waited for and dropped when the unit leaves the smaller mesh.",
    affected=Releases("2.9", "2.15"),
    patches=(
        Edit(
            f"{GROUP}._to_sharded",
            "drop_unused_prefetch",
            before=START,
            reads=attributes(GROUP, "_all_gather_result is_sharded_post_forward device_handle"),
        ),
    ),
)
