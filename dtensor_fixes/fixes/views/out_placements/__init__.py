from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases
from dtensor_fixes.sharding.kinds import DISPATCHER, PYTHON_DISPATCH, Stage, Step

_RELABELLING = assignment_to("out_dt._spec")

FIX = Fix(
    id="out-placements",
    symptom="out=x.data, or out= a view, spoils x if the op shards its result otherwise than x is",
    silent=True,
    cause=(
        "An out= tensor takes on the placements of the result, and its local tensor is resized. The tensors that "
        "share its memory keep their placements."
    ),
    change="An out= tensor that has aliases keeps its placements, and the result is redistributed to them.",
    affected=Releases("2.9", "2.13"),
    patches=(
        Step(Stage.PREPARE, "sparing_out"),
        Edit(f"{DISPATCHER}.dispatch", "fill_out", PYTHON_DISPATCH, before=_RELABELLING),
        Edit(f"{DISPATCHER}._dispatch_fast_path_python_tail", "fill_out", Releases("2.10"), before=_RELABELLING),
    ),
)
