from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="collective-input-gradient",
    symptom="No gradient flows back through the result of a collective that enters a compiled block",
    silent=True,
    errors=("'Tensor' object has no attribute '_local_tensor'", "does not require grad and does not have a grad_fn"),
    cause=(
        "AOTAutograd traces with the tensor that an AsyncCollectiveTensor wraps. Autograd knows only the wrapper, so "
        "the input seems to need no gradient, and the layers before it, such as the embedding, get none."
    ),
    change=(
        "The example input requires a gradient, and is a leaf, exactly if the wrapper does and is. From 2.14, where "
        "Dynamo guards only the wrapped tensor, it also guards the wrapper's requires_grad."
    ),
    affected=Releases("2.12"),
    reports=("pytorch/pytorch#191113",),
    patches=(
        Edit(
            "torch._functorch._aot_autograd.frontend_utils:process_inputs",
            "keep_autograd_state",
            after=assignment_to("flat_args[i]"),
        ),
        Edit(
            "torch._dynamo.variables.builder:VariableBuilder.wrap_tensor",
            "guard_requires_grad",
            Releases("2.14"),
            after=assignment_to("is_polymorphic_act"),
        ),
    ),
)
