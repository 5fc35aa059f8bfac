from dtensor_fixes.patching.anchors import START, assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

_AOT = "torch._functorch._aot_autograd"
_META = f"{_AOT}.schemas:SubclassCreationMeta"

FIX = Fix(
    id="unused-output-gradient",
    symptom="Backward fails if a compiled function returns a DTensor that the loss does not use",
    errors=("we encountered a tensor subclass where we guessed its", "Expected a DTensor tangent"),
    cause=(
        "Autograd fills in the gradient of an unused output with plain zeros, and the compiled backward expects a "
        "DTensor."
    ),
    change="The zeros are made a DTensor on the output's mesh, with no collective. Other plain gradients are refused.",
    workaround="Autograd, in C++, still makes plain zeros. They are converted where the compiled backward reads them.",
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#173123",),
    patches=(
        Edit(f"{_META}.make_runtime_safe", "keep_mesh", before=assignment_to("self.original_subclass")),
        Edit(f"{_AOT}.runtime_wrappers:AOTDispatchAutograd.process_runtime_tangent", "distribute_zeros", before=START),
    ),
)
