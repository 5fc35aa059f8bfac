from dtensor_fixes.patching.record import Fix, Releases
from dtensor_fixes.sharding.kinds import Attribute

FIX = Fix(
    id="data-assignment",
    symptom="param.data = new does nothing to a DTensor",
    silent=True,
    cause="The setter copies the wrapper's metadata. The local tensor and the spec are Python attributes, and stay.",
    change=(
        "Both are taken over too. FSDP is told of its parameter's new storage; a new shape or new placements for such "
        "a parameter, or an assignment while it is unsharded, is refused."
    ),
    affected=Releases("2.9"),
    patches=(Attribute("data_property"),),
)
