from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

_DERIVE = "torch.distributed.tensor._decompositions:DecompShardingStrategy.propagate_strategy"

FIX = Fix(
    id="nested-decompositions",
    symptom="Planning an op through its decomposition, as for attention on a CPU, can take a minute",
    cause=(
        "The decomposition is run for every combination of placements. An op inside it that is planned in the same way "
        "is run for every combination again, each time, though only the one that it is given can be used."
    ),
    change="Inside a decomposition, only the given placements and replication are tried.",
    affected=Releases("2.11"),
    # 2.11 imports that module when it first derives a plan.
    patches=(Edit(_DERIVE, "try_only_given", after=assignment_to("mesh"), may_follow=True),),
)
