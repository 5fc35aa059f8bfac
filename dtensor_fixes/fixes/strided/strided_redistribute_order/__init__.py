from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases, attributes

FIX = Fix(
    id="strided-redistribute-order",
    symptom="Redistribution misplaces rows when a strided dimension is cut by several mesh dimensions",
    errors=("Expected cond to be True, but got False", "is unable to be interpreted into a corresponding shard_order"),
    silent=True,
    cause=(
        "The planner goes by use_strided_shard_as_shard_order. Where a view has cleared that flag, it reads an FSDP + "
        "TP layout from left to right and misplaces uneven rows. Where the split factors encode no order, it refuses "
        "them or leaves them to the greedy planner, which does not see that a strided shard is nested in another."
    ),
    change=(
        "Where several mesh dimensions cut a strided dimension, the graph planner gets both layouts with an explicit "
        "shard order that is derived from the placements alone."
    ),
    affected=Releases("2.11"),
    patches=(
        Edit(
            "torch.distributed.tensor._redistribute:DTensorRedistributePlanner.generate_graph_based_transform_infos",
            "make_order_explicit",
            before=assignment_to("src_placements"),
            reads=attributes(
                "torch.distributed.tensor._dtensor_spec:DTensorSpec",
                "shard_order use_strided_shard_as_shard_order is_default_device_order "
                "compute_default_shard_order _maybe_convert_StridedShard_to_shard_order",
            ),
        ),
    ),
    landmarks=("torch.distributed.tensor._redistribute:_gen_transform_infos_non_cached",),
)
