from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import REVIEW_ONLY, Stage, Step

FIX = Fix(
    id="index-put-dims",
    symptom="index_put writes to the wrong rows, or beyond the last, when the values are sharded along the indices",
    errors=("is out of bounds for dimension",),
    silent=True,
    cause="Its strategy shards the tensor like the values, even along a dimension that global indices select from.",
    change="Such a plan is made again with the inputs gathered.",
    workaround=REVIEW_ONLY,
    affected=Releases("2.9", "2.11"),
    patches=(Step(Stage.REVIEW, "shards_indexed_dim", aten("index_put.default _index_put_impl_.default")),),
    landmarks=("torch.distributed.tensor._ops._tensor_ops:prop_index_put",),
    requires=("in-place-redistribution",),
)
