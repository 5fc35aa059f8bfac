from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="empty-padding",
    symptom="Gathering uneven shards that have no elements raises on some ranks, and the others wait",
    errors=("resulted in a negative output size",),
    cause="Shorter shards are padded for a collective by F.pad, which refuses a later dimension of size 0.",
    change="A shard with no elements is padded by making zeros of the padded shape.",
    affected=Releases("2.9", "2.9"),
    patches=(
        Edit("torch.distributed.tensor._collective_utils:pad_tensor", "pad_empty_shard", before=assignment_to("pad")),
    ),
)
