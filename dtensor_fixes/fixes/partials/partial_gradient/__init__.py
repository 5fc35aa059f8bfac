from dtensor_fixes.patching.record import Decorate, Fix, Releases

FIX = Fix(
    id="partial-gradient",
    symptom="The gradient through redistribute() of a pending reduction holds only this rank's term",
    silent=True,
    cause=(
        "The backward pass redistributes the gradient to the input's placements and then labels every Partial among "
        "them Replicate. A gradient that is itself Partial there is never reduced."
    ),
    change="In the backward pass a Partial target stands for Replicate, so such a gradient is reduced.",
    affected=Releases("2.9", "2.10"),
    patches=(Decorate("torch.distributed.tensor._redistribute:redistribute_local_tensor", by="reduce_gradient"),),
)
