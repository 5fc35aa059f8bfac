from dtensor_fixes.patching.record import Decorate, Fix, Releases

_DERIVE = "torch.distributed.tensor._decompositions:DecompShardingStrategy.propagate_strategy"

FIX = Fix(
    id="decomposition-sizes",
    symptom="An op that is planned through its decomposition reads a shard's size where it needs the global one",
    silent=True,
    cause=(
        "The decomposition is traced with global shapes on a mesh of one rank, and the op is then run on local "
        "tensors. Nothing checks that numbers derived from sizes stay the same, that the shards are even where "
        "their means are averaged, or that the op accepts the local shapes at all."
    ),
    change=(
        "Unless sizes depend on data, it is traced with the shapes of shards too. A candidate with which it computes "
        "anything else is dropped."
    ),
    affected=Releases("2.11"),
    patches=(
        Decorate(_DERIVE, "checking_local_sizes_statically", Releases("2.11", "2.11")),
        Decorate(_DERIVE, "checking_local_sizes", Releases("2.12")),
    ),
    requires=("in-place-redistribution",),
)
