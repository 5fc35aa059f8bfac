from dtensor_fixes.patching.anchors import call_of
from dtensor_fixes.patching.record import Edit, Fix, Releases
from dtensor_fixes.sharding.kinds import CLEARING_OWN_PLANS

_TOTAL_NORM = "torch.nn.utils.clip_grad:_get_total_norm"

FIX = Fix(
    id="norm-vector",
    symptom="Clipping takes longer than the optimizer's step, and is planned again for each number of gradients",
    cause=(
        "It makes a DTensor for the norm of each gradient. Stacking those is planned for the whole list, and brings "
        "them into common placements one by one."
    ),
    change="The local norms are stacked, and brought into those placements as one vector for each placement.",
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#134191",),
    patches=(
        Edit(_TOTAL_NORM, "take_norms_as_vector", Releases("2.9", "2.15"), replace=call_of("_foreach_norm")),
        Edit(_TOTAL_NORM, "take_norms_as_vector_of_dtype", Releases("2.16"), replace=call_of("_foreach_norm")),
        CLEARING_OWN_PLANS,
    ),
)
