from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="strided-gather-order",
    symptom="full_tensor() of an uneven FSDP + TP parameter has rows out of place",
    silent=True,
    cause=(
        "Redistribution gathers the TP dimension first and then tries to undo the interleaving. Both steps work out "
        "their padding as if FSDP had cut first, which is wrong when the size is uneven."
    ),
    change=(
        "Where the split factors encode an order, the plan undoes the cuts in reverse of that order and makes the "
        "target's in its own, all as plain Shards."
    ),
    affected=Releases("2.9", "2.9"),
    patches=(
        Edit(
            "torch.distributed.tensor._redistribute:_gen_transform_infos_non_cached",
            "follow_cut_order",
            before=assignment_to("initial_logical_shape"),
        ),
    ),
)
