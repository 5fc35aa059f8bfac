from dtensor_fixes.patching.anchors import START
from dtensor_fixes.patching.record import Edit, Fix, Releases

_FUNCOL = "torch.distributed._functional_collectives"

FIX = Fix(
    id="negative-gather-dim",
    symptom="A functional all-gather along a negative dimension fails or misplaces elements if the batch is one",
    silent=True,
    errors=("is invalid for input of size",),
    cause="The shortcut that views the gathered tensor slices its shape at gather_dim, and takes that to be positive.",
    change="The dimension is counted from the front first.",
    affected=Releases("2.11", "2.14"),
    patches=(
        Edit(f"{_FUNCOL}:all_gather_tensor", "count_from_the_front", Releases("2.11", "2.12"), before=START),
        Edit(f"{_FUNCOL}:all_gather_tensor_autograd", "count_from_the_front", Releases("2.12", "2.12"), before=START),
        Edit(f"{_FUNCOL}:all_gather_single", "count_from_the_front", Releases("2.13", "2.14"), before=START),
    ),
)
