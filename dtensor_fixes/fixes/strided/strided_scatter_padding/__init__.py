from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

_SPLIT = "torch.distributed.tensor.placement_types:_StridedShard._split_tensor"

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
    patches=(Edit(_SPLIT, "pad_shards", after=assignment_to("pad_sizes", using="max_chunk_size")),),
    # A release that has been mended could pad them a second time.
    witnesses=(_SPLIT,),
)
