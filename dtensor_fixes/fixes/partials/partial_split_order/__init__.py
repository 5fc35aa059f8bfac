from dtensor_fixes.patching.anchors import TOP_LEVEL, return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases, attributes

FIX = Fix(
    id="partial-split-order",
    symptom="A pending sum plus a product that is pending on another mesh dimension gives a wrong value",
    silent=True,
    cause=(
        "To go from [Replicate, Partial('product')] to [Partial('sum'), Replicate], the planner first divides by the "
        "size of the first mesh dimension. Each factor is divided, so the product is divided several times. Likewise, "
        "a lookup masks the terms of pending indices instead of their sum."
    ),
    change=(
        "If a product is pending, or the target is a masked partial and any reduction is pending, the steps from "
        "Replicate to Partial move to the end of the plan. Other plans keep their order."
    ),
    affected=Releases("2.9"),
    patches=(
        Edit(
            "torch.distributed.tensor._redistribute:_gen_transform_infos_non_cached",
            "split_after_reducing",
            before=return_of(using="transform_infos", inside=TOP_LEVEL),
            reads=attributes("torch.distributed.tensor._redistribute:_TransformInfo", "mesh_dim src_dst_placements"),
        ),
    ),
)
