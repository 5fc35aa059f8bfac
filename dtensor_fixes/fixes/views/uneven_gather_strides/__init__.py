from dtensor_fixes.patching.anchors import TOP_LEVEL, return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_PLACEMENTS = "torch.distributed.tensor.placement_types"

FIX = Fix(
    id="uneven-gather-strides",
    symptom="After an uneven shard is gathered, as in sequence parallelism, a linear layer or a flatten raises",
    errors=("view size is not compatible", "Cannot view a tensor with shape"),
    cause=(
        "The padding is cut off with narrow, which leaves gaps in any dimension but the first. The DTensor still "
        "reports contiguous strides, so reshape takes a view that the local tensor does not allow."
    ),
    change="The gathered tensor is made contiguous, as it is from 2.13.",
    affected=Releases("2.9", "2.12"),
    patches=(Edit(f"{_PLACEMENTS}:Shard._to_replicate_tensor", "close_the_gaps", before=return_of(inside=TOP_LEVEL)),),
    landmarks=(f"{_PLACEMENTS}:Shard._maybe_unpad_tensor",),
)
