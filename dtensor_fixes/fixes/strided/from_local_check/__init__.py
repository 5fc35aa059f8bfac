from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="from-local-check",
    symptom="from_local(run_check=True) accepts local tensors that are not the chunks of the shape it is given",
    silent=True,
    cause="Once it is given a shape, it compares no sizes.",
    change="Each rank compares its local shape with its chunk's, and all of them raise if any differs.",
    affected=Releases("2.9"),
    patches=(
        Edit(
            "torch.distributed.tensor._api:_FromTorchTensor.forward",
            "check_local_shape",
            after=assignment_to("dist_spec"),
        ),
    ),
)
