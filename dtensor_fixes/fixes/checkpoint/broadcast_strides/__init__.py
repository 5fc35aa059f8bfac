from dtensor_fixes.patching.anchors import assignment_to, loop_over, statement_calling
from dtensor_fixes.patching.record import Edit, Fix, Releases

_UTILS = "torch.distributed._state_dict_utils"

FIX = Fix(
    id="broadcast-strides",
    symptom="With broadcast_from_rank0, the other ranks load a transposed or channels-last tensor scrambled",
    silent=True,
    cause="A broadcast sends memory as it lies, and the other ranks receive it into a contiguous tensor.",
    change=(
        "Rank 0 makes the tensor contiguous before it sends it. Each rank then gives what it received the memory "
        "format of the plain tensor that it replaces, which a fused optimizer needs of its state. A job of one rank is "
        "left as it is."
    ),
    affected=Releases("2.9"),
    patches=(
        Edit(
            f"{_UTILS}:_broadcast_tensors", "send_contiguous", before=assignment_to("full_tensor", using="full_state")
        ),
        Edit(
            f"{_UTILS}:_broadcast_state_dict",
            "keep_memory_format",
            replace=statement_calling("_broadcast_tensors", inside=loop_over("ret")),
        ),
    ),
)
