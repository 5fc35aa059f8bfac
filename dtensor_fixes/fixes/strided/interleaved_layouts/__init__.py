from dtensor_fixes.patching.anchors import START
from dtensor_fixes.patching.record import Edit, Fix, Releases, Replace

_DTENSOR = "torch.distributed.tensor._api:DTensor"

FIX = Fix(
    id="interleaved-layouts",
    symptom="An interleaved shard, as of a fused QKV weight, is gathered, moved and checkpointed with the wrong rows",
    silent=True,
    cause=(
        "A _StridedShard is only expected before a Shard of the same dimension. By itself it inherits Shard's "
        "all-to-all, reduce-scatter and offsets, and its gather drops the wrong padding."
    ),
    change=(
        "The gather undoes the split exactly, and every other move goes by way of Replicate. Distributed checkpoints "
        "are refused, as is an uneven dimension that is cut a second time."
    ),
    affected=Releases("2.9", "2.9"),
    patches=(
        Replace("torch.distributed.tensor.placement_types:_StridedShard._to_replicate_tensor", "gather_interleaved"),
        Edit(
            "torch.distributed.tensor._redistribute:_gen_transform_infos_non_cached",
            "plan_by_way_of_replicate",
            before=START,
        ),
        Edit(f"{_DTENSOR}.__create_write_items__", "refuse_checkpoint", before=START),
        Edit(f"{_DTENSOR}.__create_chunk_list__", "refuse_checkpoint", before=START),
    ),
    # They keep from this plan each _StridedShard that records an order, and each Shard that stands for "unchanged".
    requires=("strided-gather-order", "strided-result-order"),
)
