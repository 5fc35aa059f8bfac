from dtensor_fixes.patching.anchors import TOP_LEVEL, assignment_to, return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases, aten
from dtensor_fixes.sharding.kinds import EXPAND, FULL_MESH_STRATEGIES, REVIEW_ONLY, SINGLE_DIM_STRATEGIES, Stage, Step

_LOOKUPS = aten("embedding gather")
_FOLLOW = "torch.distributed.tensor._ops._tensor_ops:_derive_follow_placements_from_tuple_strategy"

FIX = Fix(
    id="mask-partial",
    symptom="A lookup in a table whose rows are sharded twice fails or returns other rows, as do ops on its result",
    silent=True,
    cause=(
        "The lookup leaves a masked partial, whose mask assumes that one mesh dimension cuts the table into plain "
        "chunks. Strategies offer it for tables that are cut twice, and convert other operands to it, which masks "
        "their values as if they were indices."
    ),
    change=(
        "Strategy expansion leaves out a candidate that converts an operand to a masked partial, unless it is a "
        "lookup and each rank holds one plain, non-empty chunk of the table. Ops on a list of tensors, such as stack, "
        "reduce a masked partial instead of converting the other operands to it."
    ),
    errors=("MaskBuffer has been materialized with conflicting data",),
    workaround=REVIEW_ONLY,
    workaround_on=FULL_MESH_STRATEGIES,
    affected=Releases("2.9"),
    patches=(
        Step(Stage.REVIEW, "looks_up_in_scattered_rows", _LOOKUPS, concerns="Partial", releases=FULL_MESH_STRATEGIES),
        Step(Stage.REVIEW, "masks_values", except_ops=_LOOKUPS, concerns="Partial", releases=FULL_MESH_STRATEGIES),
        Edit(EXPAND, "skip_misused_mask", SINGLE_DIM_STRATEGIES, before=assignment_to("redistribute_cost")),
        Edit(
            _FOLLOW,
            "follow_no_mask",
            SINGLE_DIM_STRATEGIES,
            before=return_of(using="follow_placements", inside=TOP_LEVEL),
        ),
    ),
    # Only the rules need it: they can replicate the tensor that an op writes to.
    requires=("in-place-redistribution",),
    requires_on=FULL_MESH_STRATEGIES,
)
