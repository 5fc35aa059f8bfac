from dtensor_fixes.patching.anchors import START, call_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_RESULT = "torch.distributed._functional_collectives:AsyncCollectiveTensor"

FIX = Fix(
    id="collective-wait-gradient",
    symptom="wait() detaches the result of a collective, and local_map loses the gradient of such an input",
    silent=True,
    cause="wait() returns the tensor that the AsyncCollectiveTensor wraps. Autograd knows only the wrapper.",
    change=(
        "Where the wrapper needs a gradient, wait() goes through an autograd function whose backward is the identity. "
        "The result still shares the wrapped tensor's memory. numpy() waits outside autograd, so that it keeps "
        "working."
    ),
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#151240",),
    patches=(
        Edit(f"{_RESULT}.wait", "wait_in_the_graph", before=START),
        Edit(f"{_RESULT}.numpy", "wait_outside_the_graph", replace=call_of("wait")),
    ),
)
