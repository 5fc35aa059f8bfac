from dtensor_fixes.patching.anchors import return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="collective-input-write",
    symptom="A compiled block loses an in-place op on the result of a collective",
    silent=True,
    cause=(
        "The op writes to what wait_tensor returns. In eager mode that is the input itself, but in a graph it is a new "
        "tensor. From 2.12 that is left only for the local tensor of a DTensor."
    ),
    change="An op that writes waits as before, and then writes to the wrapped tensor.",
    affected=Releases("2.9", "2.13"),
    patches=(
        Edit(
            "torch.distributed._functional_collectives:AsyncCollectiveTensor.__torch_dispatch__",
            "write_to_the_wrapped_tensor",
            before=return_of(using="trigger_wait"),
        ),
    ),
    landmarks=("torch._functorch._aot_autograd.frontend_utils:process_inputs",),
)
