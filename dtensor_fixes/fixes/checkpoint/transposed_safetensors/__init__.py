from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="transposed-safetensors",
    symptom="A transposed or channels-last weight cannot be saved as safetensors",
    errors=("You are trying to save a non contiguous tensor",),
    cause="The writer passes each tensor on with its strides, and safetensors takes only contiguous ones.",
    change="Such a tensor is written from a contiguous copy.",
    affected=Releases("2.9", "2.15"),
    patches=(
        Edit(
            "torch.distributed.checkpoint.filesystem:_write_files_from_queue",
            "pack_for_safetensors",
            before=assignment_to("tensor_dict[write_item.index.fqn]"),
        ),
    ),
)
