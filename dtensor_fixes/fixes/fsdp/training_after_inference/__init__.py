from dtensor_fixes.fixes.fsdp.targets import GROUP, PARAM
from dtensor_fixes.patching.anchors import START
from dtensor_fixes.patching.record import Edit, Fix, Releases, attributes

FIX = Fix(
    id="training-after-inference",
    symptom="FSDP cannot train if the first forward pass was in inference mode, as a validation before training is",
    errors=("Inplace update to inference tensor", "Inference tensors cannot be saved for backward"),
    cause=(
        "The first all-gather allocates the buffers that all later ones write into. If it runs in inference mode, they "
        "cannot be written or saved for backward outside that mode."
    ),
    change="The first unshard that could not use those buffers drops them, so that its all-gather allocates new ones.",
    affected=Releases("2.9"),
    patches=(
        Edit(
            f"{GROUP}.unshard",
            "replace_inference_tensors",
            before=START,
            reads=(
                *attributes(GROUP, "is_unsharded _to_sharded"),
                *attributes(PARAM, "all_gather_outputs _unsharded_param _unsharded_inner_tensors"),
            ),
        ),
    ),
)
