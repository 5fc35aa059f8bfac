from dtensor_fixes.fixes.fsdp.targets import STATE
from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

_REGISTER = f"{STATE}._register_pre_backward_hook"

FIX = Fix(
    id="nested-output-hook",
    symptom="An FSDP unit can get no gradients if it returns its tensors inside a class of the user's",
    silent=True,
    errors=("out of bounds for storage of size 0", "its data is not allocated yet"),
    cause=(
        "A unit's backward starts from hooks on the tensors that it returns. FSDP looks for those in built-in "
        "containers and dataclasses, but not in classes that are registered as pytrees. Before 2.12 it overlooks "
        "dataclasses instead."
    ),
    change="It looks in all of these, at any depth, and hooks the tensors there that the unit has computed.",
    affected=Releases("2.9"),
    patches=(
        Edit(_REGISTER, "add_to_flat_outputs", Releases("2.9", "2.11"), after=assignment_to("flat_outputs")),
        Edit(_REGISTER, "add_to_tensors", Releases("2.12"), after=assignment_to("tensors")),
    ),
    requires=("view-output-hook",),
)
