from dtensor_fixes.patching.anchors import branch_on, value_of
from dtensor_fixes.patching.record import Edit, Fix, Releases, aten
from dtensor_fixes.sharding.kinds import FULL_MESH_STRATEGIES, REVIEW_ONLY, SINGLE_DIM_STRATEGIES, Stage, Step

_GATHER = "torch.distributed.tensor._ops._tensor_ops:gather_single_dim_strategy"
_SCATTER_ADD = "torch.distributed.tensor._ops._tensor_ops:scatter_add_single_dim_strategy"
_GATHER_TEST = branch_on("d gather_dim")
_SCATTER_TEST = branch_on("d scatter_dim input_shape index_shape")

FIX = Fix(
    id="gather-pairing",
    symptom="gather and scatter_add pair the wrong rows when the index is shorter than the tensor that it reads",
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
        Edit(_GATHER, "index_is_as_long", SINGLE_DIM_STRATEGIES, replace=value_of(_GATHER_TEST)),
        Edit(_GATHER, "note_shorter_index", SINGLE_DIM_STRATEGIES, before=_GATHER_TEST),
        Edit(_SCATTER_ADD, "source_is_as_long", SINGLE_DIM_STRATEGIES, replace=value_of(_SCATTER_TEST)),
        Edit(_SCATTER_ADD, "note_longer_source", SINGLE_DIM_STRATEGIES, before=_SCATTER_TEST),
    ),
    # Only the rule needs it: it can replicate the tensor that scatter_add_ writes to.
    requires=("in-place-redistribution",),
    requires_on=FULL_MESH_STRATEGIES,
)
