from dtensor_fixes.patching.anchors import call_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="traced-partial-input",
    symptom="Compiled code takes a pending norm or product that requires a gradient for the total",
    silent=True,
    cause=(
        "The fake tensor of an input that is no leaf gets its autograd history through a detach. From 2.14 that "
        "reduces every partial but a sum, an average, a minimum and a maximum, so the graph is traced for a "
        "replicated input."
    ),
    change=(
        "The fake tensor is detached as a pending sum, and then gets its own placements back. A graph that writes to "
        "such an input is refused, since it would write the total into every rank's term."
    ),
    workaround="detach still reduces these partials, and eager programs may have come to rely on that.",
    affected=Releases("2.14"),
    patches=(
        Edit("torch._subclasses.meta_utils:MetaConverter._backward_error", "keep_partials", replace=call_of("errfn")),
        Edit(
            "torch._functorch._aot_autograd.utils:maybe_to_fresh_input",
            "refuse_reducing_clone",
            replace=call_of("clone"),
            may_follow=True,
        ),
    ),
    landmarks=("torch.distributed.tensor._ops._tensor_ops:propagate_single_input_single_dim_strategy",),
)
