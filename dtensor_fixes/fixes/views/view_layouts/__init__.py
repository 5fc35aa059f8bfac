from dtensor_fixes.patching.record import Fix, Releases
from dtensor_fixes.sharding.kinds import RESHAPING_OPS, Rule

FIX = Fix(
    id="view-layouts",
    symptom="Reshaping a strided or twice-sharded dimension misplaces elements or fails",
    cause=(
        "View strategies check divisibility for one mesh dimension at a time, and carry a split factor over to a "
        "flattened dimension as it is. The result's placements then describe other elements than the ranks hold."
    ),
    change=(
        "Where a rank's first element or element count would differ across the reshape, the input is gathered over "
        "that mesh dimension first."
    ),
    errors=("is invalid for input of size",),
    affected=Releases("2.9"),
    patches=(Rule("moves_elements", RESHAPING_OPS),),
)
