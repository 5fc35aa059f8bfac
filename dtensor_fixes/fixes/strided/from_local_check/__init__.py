from dtensor_fixes.patching.record import Decorate, Fix, Releases

FIX = Fix(
    id="from-local-check",
    symptom="from_local(run_check=True) accepts local tensors that are not the chunks of the shape it is given",
    silent=True,
    cause="Once it is given a shape, it compares no sizes.",
    change="Each rank compares its local shape with its chunk's, and all of them raise if any differs.",
    affected=Releases("2.9"),
    patches=(Decorate("torch.distributed.tensor._api:_FromTorchTensor.forward", by="checking_local_shape"),),
)
