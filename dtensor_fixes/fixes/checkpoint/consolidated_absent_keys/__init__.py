from dtensor_fixes.patching.anchors import statement_calling
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="consolidated-absent-keys",
    symptom="A consolidated safetensors file cannot be opened if its mapping names a tensor that was not saved",
    errors=("Error while deserializing header",),
    silent=True,
    cause=(
        "Every name in fqn_to_index_mapping gets an entry in the header. One that no rank has saved, such as a tied "
        "head in the base model's index, has no dtype."
    ),
    change="Such names are left out of the files and the index, with a warning.",
    affected=Releases("2.9", "2.15"),
    patches=(
        Edit(
            "torch.distributed.checkpoint._consolidate_hf_safetensors:_consolidate_safetensors_files",
            "leave_out_absent_keys",
            after=statement_calling("_parse_input_metadata"),
        ),
    ),
)
