from dtensor_fixes.patching.record import Decorate, Fix, Releases

FIX = Fix(
    id="pad-placements",
    symptom="F.pad on a mesh of several dimensions drops a reduction that is pending on any but the first",
    cause=(
        "The strategy for constant_pad_nd replicates its input, but lists one placement whatever the mesh. The "
        "other mesh dimensions are neither redistributed nor recorded in the result."
    ),
    change="The input is replicated over every mesh dimension, and the result says so.",
    affected=Releases("2.9", "2.11"),
    patches=(
        Decorate(
            "torch.distributed.tensor._sharding_prop:ShardingPropagator.propagate_op_sharding_non_cached",
            by="pad_over_whole_mesh",
        ),
    ),
    witnesses=("torch.distributed.tensor._ops._matrix_ops:constant_pad_nd_strategy",),
)
