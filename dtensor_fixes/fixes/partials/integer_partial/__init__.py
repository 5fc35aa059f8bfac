from dtensor_fixes.patching.anchors import return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_PARTITION = "torch.distributed.tensor.placement_types:Partial._partition_value"

FIX = Fix(
    id="integer-partial",
    symptom="An integer tensor added to a pending sum becomes float32 and loses digits",
    silent=True,
    cause=(
        "Replicate becomes Partial('sum') by true division by the number of ranks, whatever the dtype. Ops make that "
        "conversion on their own, since it needs no collective."
    ),
    change="For integers and bools the first rank keeps the value and the others hold zero. Floats are as before.",
    affected=Releases("2.9"),
    patches=(Edit(_PARTITION, "keep_integers_whole", before=return_of(using="tensor num_chunks")),),
)
