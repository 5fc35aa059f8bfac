from dtensor_fixes.patching.record import Decorate, Fix, Releases

FIX = Fix(
    id="empty-dim-list",
    symptom="sum(dim=[]) reduces only the local shard, which spoils the gradient of a foreach infinity norm",
    cause=(
        "To these reductions an empty list means every dimension, but their strategies read it as none. The result "
        "is labelled a shard when it is one term of a pending reduction."
    ),
    change="Such an op is planned with all of its dimensions listed.",
    affected=Releases("2.9", "2.15"),
    patches=(
        Decorate(
            "torch.distributed.tensor._sharding_prop:ShardingPropagator.propagate_op_sharding_non_cached",
            by="read_no_dims_as_all",
        ),
    ),
    witnesses=("torch.distributed.tensor._ops._math_ops:_infer_reduction_dims",),
)
