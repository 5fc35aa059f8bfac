from dtensor_fixes.patching.record import Decorate, Fix, Releases

FIX = Fix(
    id="strided-strategies",
    symptom="softmax, cumsum, cat, select and others give wrong values along a strided-sharded dimension",
    cause=(
        "Since 2.10 a _StridedShard is not a Shard, and many strategies look only for Shard. They run the op on each "
        "rank's rows as if the dimension were whole, or leave the shard on a dimension that has moved."
    ),
    change=(
        "A plan may keep a strided shard only where the same op keeps a plain one. Otherwise the input is gathered "
        "over that mesh dimension first."
    ),
    affected=Releases("2.10", "2.11"),
    patches=(
        Decorate(
            "torch.distributed.tensor._sharding_prop:ShardingPropagator.propagate_op_sharding_non_cached",
            by="treat_strided_as_sharded",
        ),
    ),
)
