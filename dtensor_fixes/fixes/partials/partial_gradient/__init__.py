from dtensor_fixes.patching.anchors import branch_on
from dtensor_fixes.patching.record import Edit, Fix, Releases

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
    patches=(
        Edit(
            "torch.distributed.tensor._redistribute:redistribute_local_tensor",
            "reduce_gradient",
            before=branch_on("_are_we_tracing"),
        ),
    ),
)
