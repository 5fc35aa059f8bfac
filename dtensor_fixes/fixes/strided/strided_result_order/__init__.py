from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import Stage, Step

FIX = Fix(
    id="strided-result-order",
    symptom="An op on an FSDP + TP parameter, such as weight * 2, gives a result whose rows are out of place",
    silent=True,
    cause=(
        "A _StridedShard equals a Shard, so strategies write Shard for it without moving any rows. The result then "
        "claims that FSDP cut first, and a replicated operand is cut in that order too."
    ),
    change=(
        "Where an input keeps its order of cuts, the results and the operands that the same mesh dimensions cut get "
        "that order, at no cost. Operands that come in different orders are gathered."
    ),
    affected=Releases("2.9", "2.9"),
    patches=(
        Step(Stage.AMEND, "with_cut_order_kept", concerns="_StridedShard"),
        Step(Stage.REVIEW, "pairs_two_orders", concerns="_StridedShard"),
        Step(Stage.REROUTE, "compare_gathered", aten("equal")),
    ),
    requires=("strided-gather-order", "in-place-redistribution"),
)
