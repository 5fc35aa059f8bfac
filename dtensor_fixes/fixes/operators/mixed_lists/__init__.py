from dtensor_fixes.patching.anchors import START
from dtensor_fixes.patching.record import Edit, Entry, Fix, Releases
from dtensor_fixes.sharding.kinds import DISPATCHER, HANDLERS, NATIVE_DISPATCH, PYTHON_DISPATCH
from dtensor_fixes.sharding.list_ops import LIST_OPS

FIX = Fix(
    id="mixed-lists",
    symptom="Foreach and fused optimizers refuse plain parameters beside DTensors, which tensor parallelism leaves",
    errors=("got mixed torch.Tensor and DTensor",),
    cause="All the tensors in an op's lists count as operands of one computation, though each index is one of its own.",
    change=(
        "The indices that have only plain tensors get a call of their own. One that has both kinds is still refused."
    ),
    affected=Releases("2.9"),
    patches=(
        Edit(f"{DISPATCHER}.dispatch", "split_before_dispatching", PYTHON_DISPATCH, before=START),
        Entry(HANDLERS, "dispatch_mixed_lists", LIST_OPS, NATIVE_DISPATCH),
    ),
    # A handler takes all calls of its ops away from C++.
    requires=("foreach-planning",),
    requires_on=NATIVE_DISPATCH,
)
