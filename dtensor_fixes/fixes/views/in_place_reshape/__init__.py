from dtensor_fixes.patching.record import Entry, Fix, Releases, aten
from dtensor_fixes.sharding.kinds import HANDLERS

FIX = Fix(
    id="in-place-reshape",
    symptom="squeeze_ and t_ leave a DTensor with its old shape, so vector @ matrix has a dimension too many, or raise",
    errors=("does not have a sharding strategy",),
    silent=True,
    cause=(
        "From 2.13 the dispatcher updates a DTensor's spec and shape after an in-place op only if its placements have "
        "changed. matmul makes a vector a one-row matrix and takes that dimension away again with squeeze_. Earlier "
        "releases have no strategy for most of these ops."
    ),
    change="The tensor takes over the local tensor, the spec, the shape and the strides of the corresponding view.",
    workaround="The dispatcher still does not update the shape. These ops get a handler that goes around it.",
    affected=Releases("2.9"),
    patches=(
        Entry(
            HANDLERS, "reshape_in_place", aten("squeeze_.default squeeze_.dim squeeze_.dims t_ transpose_ unsqueeze_")
        ),
    ),
    requires=("gathered-view-writes", "squeeze-global-size"),
)
