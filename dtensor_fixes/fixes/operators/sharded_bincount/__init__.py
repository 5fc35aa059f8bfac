from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import Stage, Step

FIX = Fix(
    id="sharded-bincount",
    symptom="bincount, by which tokens are counted per expert, refuses a DTensor",
    errors=("Sharding propagation failed", "aten.bincount.default"),
    cause="The length of its result depends on the data, so no plan can be made from shapes alone.",
    change="Each rank counts its own shard, once the ranks have agreed on the largest value. The result is a Partial.",
    workaround="Propagation still cannot plan an op whose shape depends on the data. The call is rerouted.",
    affected=Releases("2.9"),
    patches=(Step(Stage.REROUTE, "count_own_shard", aten("bincount.default")),),
)
