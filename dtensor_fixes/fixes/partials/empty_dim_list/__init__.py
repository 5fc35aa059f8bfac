from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import Stage, Step

FIX = Fix(
    id="empty-dim-list",
    symptom="sum(dim=[]) reduces only the local shard, which spoils the gradient of a foreach infinity norm",
    silent=True,
    cause=(
        "To these reductions an empty list means every dimension, but their strategies read it as none. The result "
        "is labelled a shard when it is one term of a pending reduction."
    ),
    change="Such an op is planned with all of its dimensions listed.",
    affected=Releases("2.9", "2.15"),
    patches=(
        # For any and all, an empty list means no dimension.
        Step(Stage.NORMALIZE, "with_dims_listed", aten("amax amin linalg_vector_norm mean nansum std sum var")),
    ),
    landmarks=("torch.distributed.tensor._ops._math_ops:_infer_reduction_dims",),
)
