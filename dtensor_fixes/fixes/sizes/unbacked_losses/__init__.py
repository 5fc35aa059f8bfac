from dtensor_fixes.fixes.sizes.calls import GUARD_ERROR, call_rules
from dtensor_fixes.patching.record import KERNELS, Entry, Fix, Releases, aten

FIX = Fix(
    id="unbacked-losses",
    symptom="A loss over rows that a mask selected does not compile",
    errors=(GUARD_ERROR,),
    cause=(
        "The losses compare the shapes of prediction and target with ==, which has no answer for two unbacked sizes. "
        "cross_entropy and nll_loss also branch on whether the input is empty."
    ),
    change=(
        "Make equal sizes a runtime assertion before torch compares them, and take the general path for an input that "
        "may be empty."
    ),
    workaround=(
        "Some of the guards are in C++ or in Python functions that eager code shares. A Python kernel, or a rule in "
        "Dynamo, stands in for those."
    ),
    affected=Releases("2.9"),
    patches=(
        call_rules("meta_overrides.losses:loss_calls"),
        Entry(KERNELS, "meta_overrides.losses:cross_entropy_loss", aten("cross_entropy_loss.default")),
        Entry(KERNELS, "meta_overrides.losses:nll_loss_nd", aten("nll_loss_nd.default")),
    ),
)
