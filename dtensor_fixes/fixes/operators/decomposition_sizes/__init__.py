from dtensor_fixes.patching.record import Fix, Releases
from dtensor_fixes.sharding.kinds import Rule

FIX = Fix(
    id="decomposition-sizes",
    symptom="An op that is planned through its decomposition reads a shard's size where it needs the global one",
    silent=True,
    cause=(
        "The decomposition is traced with global shapes on a mesh of one rank, and the op is then run on local "
        "tensors. Nothing checks that numbers derived from sizes stay the same, that the shards are even where "
        "their means are averaged, or that the op accepts the local shapes at all."
    ),
    change="It is traced with the shapes of shards too. If it then computes anything else, the inputs are gathered.",
    workaround=(
        "The decomposition still reads sizes while it is traced. Plans that depend on them are rejected afterwards."
    ),
    affected=Releases("2.11"),
    patches=(Rule("depends_on_local_size", concerns="decomposition"),),
    landmarks=("torch.distributed.tensor._decompositions:DecompShardingStrategy.has_decomp",),
    requires=("in-place-redistribution",),
)
