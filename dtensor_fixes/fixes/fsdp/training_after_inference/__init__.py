from dtensor_fixes.fixes.fsdp.targets import GROUP, PARAM
from dtensor_fixes.patching.anchors import START
from dtensor_fixes.patching.record import Edit, Fix, Releases, attributes

FIX = Fix(
    id="training-after-inference",
    symptom="Training fails if the first forward pass was in inference mode, as a validation before training is",
    errors=("Inplace update to inference tensor", "Inference tensors cannot be saved for backward"),
    cause="The first all-gather makes the tensors that all later ones write into, and in that mode they are read-only.",
    change="They are made anew by the first all-gather outside inference mode.",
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
