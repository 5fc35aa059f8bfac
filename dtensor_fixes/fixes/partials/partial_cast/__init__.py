from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import REVIEW_ONLY, Stage, Step

# They take only a shape from their input.
_SHAPE_READERS = aten("empty_like new_empty new_empty_strided new_full new_ones new_zeros")

FIX = Fix(
    id="partial-cast",
    symptom="Casting a pending reduction to an integer or bool casts each rank's term instead of the total",
    silent=True,
    cause=(
        "Casts keep a Partial placement whatever the dtypes. From 2.12 aten._to_copy checks them, but aten.to.dtype, "
        "which inference mode dispatches, does not; nor do copy_, view(dtype), sum(dtype=...) and type promotion."
    ),
    change=(
        "Any op that would carry a pending reduction into a dtype with which it does not commute reduces first. "
        "Casts between floating dtypes still need no collective."
    ),
    workaround=REVIEW_ONLY,
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#172696",),
    patches=(Step(Stage.REVIEW, "casts_terms", except_ops=_SHAPE_READERS, concerns="Partial"),),
    # The rule judges a plan by its dtype, and can replicate the tensor that an op writes to.
    requires=("dtype-cache-key", "in-place-redistribution"),
)
