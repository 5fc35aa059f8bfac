from dtensor_fixes.patching.record import Decorate, Fix, Releases

FIX = Fix(
    id="partial-arithmetic",
    symptom="Pointwise ops on a pending reduction, such as x.sum() + 1 or x.norm() + y.norm(), give a wrong value",
    errors=("Redistribution from one partial type",),
    cause=(
        "Strategies run some ops on each rank's term although they do not distribute over the reduction: adding a "
        "number to a sum, adding norms, dividing by a sum, a threshold that is not monotonic. Others relabel the "
        "terms of one reduction as those of another."
    ),
    change="Such a plan is made again with the input reduced first. Plans that were sound stay as they are.",
    affected=Releases("2.9"),
    patches=(
        Decorate(
            "torch.distributed.tensor._sharding_prop:ShardingPropagator.propagate_op_sharding_non_cached",
            by="reduce_before_arithmetic",
        ),
        Decorate(
            "torch.distributed.tensor.placement_types:Partial._partition_value",
            by="split_into_copies",
            releases=Releases("2.9", "2.9"),
        ),
    ),
    requires=("partial-in-place",),
)
