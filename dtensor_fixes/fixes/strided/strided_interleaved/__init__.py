from dtensor_fixes.patching.anchors import branch_on
from dtensor_fixes.patching.record import Edit, Fix, Releases, attributes

FIX = Fix(
    id="strided-interleaved",
    symptom="A strided shard that only interleaves rows cannot be gathered, nor a reduction beside it carried out",
    errors=("is unable to be interpreted into a corresponding shard_order",),
    cause=(
        "A spec with a _StridedShard claims by default that its split factors encode an order of mesh dimensions. "
        "The planner raises where they do not, although it can plan for such a layout."
    ),
    change="Where the split factors encode no order, the planner takes the placements as they are, from left to right.",
    affected=Releases("2.11", "2.11"),
    patches=(
        Edit(
            "torch.distributed.tensor._redistribute:DTensorRedistributePlanner.generate_graph_based_transform_infos",
            "keep_interleaved_placements",
            before=branch_on("use_strided_shard_as_shard_order"),
            reads=attributes(
                "torch.distributed.tensor._dtensor_spec:DTensorSpec",
                "compute_default_shard_order _maybe_convert_StridedShard_to_shard_order",
            ),
        ),
    ),
    landmarks=("torch.distributed.tensor._redistribute:_gen_transform_infos_non_cached",),
)
