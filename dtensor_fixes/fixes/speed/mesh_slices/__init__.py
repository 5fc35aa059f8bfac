from dtensor_fixes.patching.anchors import assignment_to, return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_SLICE = "torch.distributed.device_mesh:DeviceMesh.__getitem__"

FIX = Fix(
    id="mesh-slices",
    symptom='mesh["tp"] takes as long as twenty-five additions of DTensors, every time',
    cause="It builds the submesh anew: the layout is checked several times, and tensor ops find the rank's coordinate.",
    change=(
        "The attributes of each slice are cached for as long as its mesh lives. Each call still returns a mesh of its "
        "own."
    ),
    affected=Releases("2.10"),
    reports=("pytorch/pytorch#109477",),
    patches=(
        Edit(_SLICE, "copy_earlier_slice", before=assignment_to("sliced_mesh_layout")),
        Edit(_SLICE, "remember_slice", before=return_of(using="submesh")),
    ),
)
