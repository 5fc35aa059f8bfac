from dtensor_fixes.patching.anchors import return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_CLASS = "torch.distributed.tensor._ops._math_ops:_NormPartial"
_POWER = return_of(using="tensor norm_type", without="abs")

FIX = Fix(
    id="negative-norm-partial",
    symptom="A negative term of a pending norm, such as a number that is stacked with one, loses its sign",
    silent=True,
    cause=(
        "A norm partial is reduced by raising its terms to the norm's order, adding them and taking the root. An op "
        "that converts a replicated value to one, or scales one and leaves it pending, can make the terms negative."
    ),
    change="Both powers keep the sign of their argument. Norms are unchanged, and no collective is added.",
    affected=Releases("2.9"),
    patches=(
        Edit(f"{_CLASS}._pre_reduce_transform", "signed_power", replace=_POWER),
        Edit(f"{_CLASS}._post_reduce_transform", "signed_root", replace=_POWER),
    ),
)
