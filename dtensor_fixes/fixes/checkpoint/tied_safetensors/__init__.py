from dtensor_fixes.patching.anchors import argument_of, call_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="tied-safetensors",
    symptom="A model with tied weights cannot be saved as safetensors from the CPU",
    errors=("Some tensors share memory",),
    cause=(
        "safetensors refuses tensors that share a storage. Tensors on a GPU are copied to the CPU one by one, which "
        "separates them, but those that are on the CPU already are passed as they are."
    ),
    change=(
        "A tensor whose storage has been seen under another name is cloned before it is written, so the file is the "
        "one that a GPU would write."
    ),
    affected=Releases("2.9"),
    patches=(
        Edit(
            "torch.distributed.checkpoint.filesystem:_write_files_from_queue",
            "with_tied_tensors_copied",
            replace=argument_of(call_of("save"), 0),
        ),
    ),
)
