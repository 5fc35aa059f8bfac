from dtensor_fixes.patching.anchors import TOP_LEVEL, return_of, value_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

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
    # 2.11 imports that module when it first derives a plan. The fixes that require this one must not wait until then.
    patches=(Edit(_DERIVE, "check_local_sizes", replace=value_of(return_of(inside=TOP_LEVEL)), may_follow=True),),
    requires=("in-place-redistribution",),
)
