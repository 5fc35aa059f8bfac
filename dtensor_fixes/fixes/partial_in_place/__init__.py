from dtensor_fixes.patching.record import Decorate, Fix, Releases

_PROPAGATE = "torch.distributed.tensor._sharding_prop:ShardingPropagator.propagate_op_sharding_non_cached"

FIX = Fix(
    id="partial-in-place",
    symptom="fill_ on a pending sum counts once for each rank, and other in-place ops on one are silently lost",
    cause=(
        "fill_ writes its value into every rank's term. An in-place op that needs the total runs on a reduced copy, "
        "which is then dropped: 2.10 began to refuse that, but not for foreach ops."
    ),
    change=(
        "The result is split into terms again and written back, so the tensor keeps its placements and its views "
        "stay valid. What torch refuses is still refused."
    ),
    affected=Releases("2.9"),
    patches=(
        Decorate("torch.distributed.tensor._dispatch:OpDispatcher.redistribute_local_args", by="write_back"),
        Decorate(_PROPAGATE, by="plan_fill_as_whole", releases=Releases("2.10")),
        Decorate(_PROPAGATE, by="plan_write_back", releases=Releases("2.9", "2.9")),
    ),
    requires=("negative-norm-partial",),
)
