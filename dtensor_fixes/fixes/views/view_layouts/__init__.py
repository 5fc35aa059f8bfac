from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import RESHAPING_OPS, Stage, Step

FIX = Fix(
    id="view-layouts",
    symptom="Reshaping a strided or twice-sharded dimension misplaces elements or fails",
    silent=True,
    cause=(
        "View strategies check divisibility for one mesh dimension at a time, and carry a split factor over to a "
        "flattened dimension as it is. The result's placements then describe other elements than the ranks hold."
    ),
    change=(
        "Where a rank would hold other elements after the reshape than before it, the result gets the placements "
        "that do describe it. If there are none, the input is gathered over that mesh dimension first."
    ),
    errors=("is invalid for input of size",),
    workaround="The view rules still derive the wrong placements. The finished plan is corrected or rejected.",
    affected=Releases("2.9"),
    patches=(
        # Earlier releases cannot redistribute the interleaved shards that this may give.
        Step(Stage.AMEND, "with_exact_placements", aten("view.default reshape.default"), releases=Releases("2.11")),
        Step(Stage.REVIEW, "moves_elements", RESHAPING_OPS),
    ),
    requires=("gathered-view-writes", "strided-interleaved", "strided-redistribute-order"),
)
