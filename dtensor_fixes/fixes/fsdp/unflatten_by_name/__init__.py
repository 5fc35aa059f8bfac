from dtensor_fixes.patching.anchors import START
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="unflatten-by-name",
    symptom="DeviceMesh._unflatten refuses the name of a dimension",
    errors=("specified in `_unflatten` is not in",),
    cause="The check is the wrong way round, and raises for the names that the mesh has.",
    change="Such a name is turned into its position first.",
    affected=Releases("2.10", "2.11"),
    patches=(Edit("torch.distributed.device_mesh:DeviceMesh._unflatten", "position_of_name", before=START),),
)
