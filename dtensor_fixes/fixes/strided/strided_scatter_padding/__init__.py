from dtensor_fixes.patching.anchors import return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="strided-scatter-padding",
    symptom="distribute_tensor ends in a bare AssertionError for interleaved shards of unequal size",
    errors=("AssertionError",),
    cause=(
        "_StridedShard._split_tensor(with_padding=True) computes how much each shard must be padded, but returns the "
        "shards unpadded. The assertion in _shard_tensor that they are equal in size then fails."
    ),
    change="The shards are padded to the length of the longest, as Shard's are.",
    affected=Releases("2.10"),
    patches=(
        # Last of all, so that it finds nothing to add to shards that torch has padded itself.
        Edit("torch.distributed.tensor.placement_types:_StridedShard._split_tensor", "pad_shards", before=return_of()),
    ),
)
