from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import Stage, Step

FIX = Fix(
    id="squeeze-global-size",
    symptom="squeeze drops a sharded dimension from the local tensor of a rank that holds one row of it",
    silent=True,
    cause="The plan goes by the global size of the dimension, and the local op by the local size.",
    change="Only the dimensions whose global size is 1 are squeezed, each by its number.",
    affected=Releases("2.9", "2.11"),
    patches=(Step(Stage.REROUTE, "squeeze_by_global_size", aten("squeeze.default squeeze.dim squeeze.dims")),),
    landmarks=("torch.distributed.tensor._sharding_prop:ShardingPropagator._adjust_squeeze_to_global_singletons",),
)
