from dtensor_fixes.patching.anchors import TOP_LEVEL, return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_WRAP = "torch.distributed._functional_collectives:_maybe_wrap_tensor"

FIX = Fix(
    id="collective-wrapping",
    symptom="Each functional collective, and so each redistribution, spends host time in a custom op",
    cause="Its result becomes an AsyncCollectiveTensor in an op that exists for autograd, even with no gradient.",
    change="A result that needs no gradient, and that no mode or transform watches, is wrapped directly.",
    affected=Releases("2.11"),
    reports=("pytorch/pytorch#109477",),
    patches=(Edit(_WRAP, "wrap_directly", before=return_of(using="_wrap_tensor_autograd", inside=TOP_LEVEL)),),
)
