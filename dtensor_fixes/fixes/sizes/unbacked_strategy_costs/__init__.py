from dtensor_fixes.fixes.sizes.calls import GUARD_ERROR
from dtensor_fixes.patching.anchors import argument_of, call_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_MODULE = "torch.distributed.tensor._sharding_prop"
_COSTS = argument_of(call_of("sum", using="redistribute_cost"), 0)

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
        Edit(f"{_MODULE}:ShardingPropagator._select_strategy", "estimate", Releases("2.10", "2.10"), replace=_COSTS),
        Edit(f"{_MODULE}:_select_min_cost_strategy", "estimate", Releases("2.11", "2.11"), replace=_COSTS),
    ),
    requires=("unbacked-shards",),
)
