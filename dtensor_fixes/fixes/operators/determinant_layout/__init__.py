from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import Stage, Step

FIX = Fix(
    id="determinant-layout",
    symptom="The gradient of det, slogdet or logdet is wrong for a transposed or unevenly sharded matrix",
    silent=True,
    cause=(
        "The kernel factors the transpose of a contiguous matrix, and the gradient asks the DTensor whether it was "
        "contiguous. After a redistribution, the local tensor can give the other answer."
    ),
    change="The kernel gets a local tensor that is contiguous just if the DTensor is. The plan stays as it is.",
    workaround="A redistribution still gives a local tensor with other strides than the DTensor reports.",
    affected=Releases("2.12"),
    patches=(Step(Stage.LAY_OUT, "factoring_in_reported_layout", aten("_linalg_det.default _linalg_slogdet.default")),),
    landmarks=("torch.distributed.tensor._ops._math_ops:linalg_batch_dim_strategy",),
)
