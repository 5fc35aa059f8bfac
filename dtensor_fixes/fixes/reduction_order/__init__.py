from dtensor_fixes.patching.record import Decorate, Fix, Releases

FIX = Fix(
    id="reduction-order",
    symptom="One reduction after another, such as x.sum(0).amax() or a sum of norms, gives a wrong value",
    cause=(
        "Reduction strategies leave an input's reduction pending without asking whether the two commute. From 2.10 "
        "they compare reduce_op, by which a norm partial passes for a sum. On 2.9, mean also averages the means of "
        "uneven shards, and all() combines its shards with 'or'."
    ),
    change=(
        "A reduction stays pending only through an op that commutes with it; otherwise it is carried out first. "
        "Shards whose results cannot be combined are gathered first."
    ),
    affected=Releases("2.9", "2.13"),
    patches=(
        Decorate(
            "torch.distributed.tensor._sharding_prop:ShardingPropagator.propagate_op_sharding_non_cached",
            by="reduce_in_order",
        ),
    ),
    witnesses=("torch.distributed.tensor._ops._math_ops:common_reduction_strategy",),
)
