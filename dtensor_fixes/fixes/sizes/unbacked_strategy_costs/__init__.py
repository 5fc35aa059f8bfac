from dtensor_fixes.fixes.sizes.calls import GUARD_ERROR
from dtensor_fixes.patching.record import Decorate, Fix, Releases

FIX = Fix(
    id="unbacked-strategy-costs",
    symptom="An op that must redistribute a DTensor with a data-dependent size does not compile",
    errors=(GUARD_ERROR,),
    cause=(
        "The propagator takes the cheapest strategy, and the costs are symbolic in the unbacked sizes, so they cannot "
        "be ordered."
    ),
    change="Compare the costs at a typical size. A cost only chooses between plans that give the same result.",
    affected=Releases("2.10", "2.11"),
    patches=(
        Decorate(
            "torch.distributed.tensor._sharding_prop:ShardingPropagator._select_strategy",
            by="method_selecting_by_estimates",
            releases=Releases("2.10", "2.10"),
        ),
        Decorate(
            "torch.distributed.tensor._sharding_prop:_select_min_cost_strategy",
            by="selecting_by_estimates",
            releases=Releases("2.11", "2.11"),
        ),
    ),
    requires=("unbacked-shards",),
)
