from dtensor_fixes.patching.record import Entry, Fix, Releases, aten
from dtensor_fixes.sharding.kinds import HANDLERS

FIX = Fix(
    id="eye-out",
    symptom="nn.init.eye_ of a sharded weight gives every rank the whole identity, or raises",
    errors=("does not have a sharding strategy", "no valid sharding strategy", "found no DeviceMesh"),
    silent=True,
    cause=(
        "The local kernel of eye(out=...) gets the global sizes and knows nothing of the rank's offset, so no "
        "sharding strategy can make it write a shard."
    ),
    change=(
        "A custom handler takes both out= overloads, in the place of any strategy. Each rank builds the whole "
        "identity and copies its own part, without a collective. An out tensor of another shape is refused."
    ),
    affected=Releases("2.9"),
    patches=(Entry(HANDLERS, "eye_out_handler", aten("eye.out eye.m_out")),),
)
