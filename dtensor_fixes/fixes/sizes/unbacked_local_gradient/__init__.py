from dtensor_fixes.fixes.sizes.calls import GUARD_ERROR
from dtensor_fixes.patching.record import Fix, Releases, Wrap

FIX = Fix(
    id="unbacked-local-gradient",
    symptom="The backward of to_local does not compile if an inner size of the local tensor is data-dependent",
    errors=(GUARD_ERROR,),
    cause=(
        "It derives the global strides of the gradient by ordering the local ones, and those are symbolic in the "
        "unbacked sizes."
    ),
    change=(
        "Where the strides cannot be ordered, make the gradient contiguous, so that its global strides follow from "
        "its shape."
    ),
    affected=Releases("2.10", "2.13"),
    patches=(Wrap("torch.distributed.tensor._api:_ToTorchTensor.backward", by="with_any_strides"),),
)
