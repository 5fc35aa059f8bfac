from dtensor_fixes.patching.record import Decorate, Fix, Releases, aten
from dtensor_fixes.sharding.kinds import FULL_MESH_STRATEGIES, REVIEW_ONLY, SINGLE_DIM_STRATEGIES, Stage, Step

_MODULE = "torch.distributed.tensor._ops._tensor_ops"

FIX = Fix(
    id="gather-pairing",
    symptom="gather and scatter_add pair the wrong rows when the index is shorter than the tensor",
    silent=True,
    cause=(
        "Their strategies shard the tensor, the index and the source along one dimension without comparing all "
        "their sizes there. Tensors of different lengths are cut at different rows."
    ),
    change="The tensors are not sharded together along a dimension in which their lengths differ.",
    workaround=REVIEW_ONLY,
    workaround_on=FULL_MESH_STRATEGIES,
    affected=Releases("2.9"),
    patches=(
        Step(
            Stage.REVIEW,
            "pairs_other_rows",
            aten("gather.default scatter_add.default scatter_add_.default"),
            releases=FULL_MESH_STRATEGIES,
        ),
        Decorate(f"{_MODULE}:gather_single_dim_strategy", "sharding_equal_lengths", SINGLE_DIM_STRATEGIES, "tables"),
        Decorate(
            f"{_MODULE}:scatter_add_single_dim_strategy", "sharding_equal_lengths", SINGLE_DIM_STRATEGIES, "tables"
        ),
    ),
    requires=("in-place-redistribution",),
)
