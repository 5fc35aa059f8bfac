from dtensor_fixes.patching.record import Decorate, Fix, Releases

FIX = Fix(
    id="dtype-cache-key",
    symptom="sum, mean, prod and cumsum reuse the plan of an earlier call that had another dtype=",
    errors=("could not infer output dtype", "Sharding propagation failed"),
    cause=(
        "The key of the sharding cache holds only the keyword arguments that an op has registered, and the reductions "
        "do not register dtype. The cached plan has the first call's dtype, by which later ops are checked and casts "
        "of a pending reduction are judged."
    ),
    change="When an op that takes dtype= is first planned, dtype becomes part of its key.",
    affected=Releases("2.9"),
    patches=(
        Decorate(
            "torch.distributed.tensor._sharding_prop:ShardingPropagator.propagate_op_sharding_non_cached",
            by="key_plans_by_dtype",
        ),
    ),
)
