from dtensor_fixes.patching.record import Entry, Fix, Releases, aten
from dtensor_fixes.sharding.kinds import HANDLERS

FIX = Fix(
    id="eye-out",
    symptom="nn.init.eye_ of a sharded weight gives every rank the whole identity, or raises",
    errors=("does not have a sharding strategy", "no valid sharding strategy", "found no DeviceMesh"),
    silent=True,
    cause=(
        "No strategy lets eye(out=...) write to a shard. Where it runs at all, it does so on the local tensor with the "
        "global sizes, and knows nothing of the rank's offset."
    ),
    change="Each rank makes the identity and keeps its own part.",
    affected=Releases("2.9"),
    patches=(Entry(HANDLERS, "eye_out_handler", aten("eye.out eye.m_out")),),
)
