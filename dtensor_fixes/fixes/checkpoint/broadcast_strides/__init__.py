from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="broadcast-strides",
    symptom="With broadcast_from_rank0, the other ranks load a transposed or channels-last tensor scrambled",
    silent=True,
    cause="A broadcast sends memory as it lies, and the other ranks receive it into a contiguous tensor.",
    change="Rank 0 makes the tensor contiguous before it sends it.",
    affected=Releases("2.9"),
    patches=(
        Edit(
            "torch.distributed._state_dict_utils:_broadcast_tensors",
            "send_contiguous",
            after=assignment_to("full_tensor", using="detach"),
        ),
    ),
)
