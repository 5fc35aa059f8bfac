from dtensor_fixes.patching.record import Fix, Releases
from dtensor_fixes.sharding.kinds import Rule

FIX = Fix(
    id="empty-shard-extrema",
    symptom="max, min or an infinity norm raises on a rank whose shard is empty, and the other ranks wait for it",
    errors=("to have non-zero size",),
    cause=(
        "The strategy has each rank take the extremum of its own shard. Uneven sharding can leave a rank with no "
        "elements, such as the last of three ranks with four rows, and nothing has no extremum."
    ),
    change="Where any rank's shard of a reduced dimension is empty, all ranks gather that dimension first.",
    workaround="The strategy still offers the unsound placements; a review of the finished plan rejects them.",
    affected=Releases("2.9"),
    patches=(Rule("takes_extremum_of_nothing", concerns="Partial"),),
)
