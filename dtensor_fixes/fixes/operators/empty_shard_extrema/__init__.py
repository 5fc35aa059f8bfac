from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases
from dtensor_fixes.sharding.kinds import EXPAND, FULL_MESH_STRATEGIES, REVIEW_ONLY, SINGLE_DIM_STRATEGIES, Stage, Step

FIX = Fix(
    id="empty-shard-extrema",
    symptom="max, min or an infinity norm raises on a rank whose shard is empty, and the other ranks wait for it",
    errors=("to have non-zero size",),
    cause=(
        "The strategy has each rank take the extremum of its own shard. Uneven sharding can leave a rank with no "
        "elements, such as the last of three ranks with four rows, and nothing has no extremum."
    ),
    change="A dimension of which any rank's shard would be empty is not sharded while it is reduced.",
    workaround=REVIEW_ONLY,
    workaround_on=FULL_MESH_STRATEGIES,
    affected=Releases("2.9"),
    patches=(
        Step(Stage.REVIEW, "takes_extremum_of_nothing", concerns="Partial", releases=FULL_MESH_STRATEGIES),
        Edit(EXPAND, "skip_empty_extremum", SINGLE_DIM_STRATEGIES, before=assignment_to("redistribute_cost")),
    ),
)
