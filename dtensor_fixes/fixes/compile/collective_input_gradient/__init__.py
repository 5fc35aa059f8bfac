from dtensor_fixes.patching.anchors import assignment_to, branch_on
from dtensor_fixes.patching.record import Edit, Fix, Releases

_PROCESS_INPUTS = "torch._functorch._aot_autograd.frontend_utils:process_inputs"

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
        "The example input that AOTAutograd traces with takes requires_grad and is_leaf from the wrapper. Dynamo "
        "guards on the wrapper's requires_grad, so that a graph traced for a frozen input is not reused for one that "
        "is trained."
    ),
    affected=Releases("2.12"),
    reports=("pytorch/pytorch#191113",),
    patches=(
        Edit(_PROCESS_INPUTS, "keep_state_and_symbols", Releases("2.12", "2.13"), after=assignment_to("flat_args[i]")),
        Edit(
            _PROCESS_INPUTS,
            "keep_autograd_state",
            Releases("2.14"),
            before=branch_on("tracing_context", without="tensor_to_context", inside=branch_on("resolved_arg")),
        ),
        Edit(
            "torch._dynamo.variables.builder:VariableBuilder.wrap_tensor",
            f"{__name__}.guard:guard_requires_grad",
            Releases("2.14"),
            after=assignment_to("is_polymorphic_act"),
        ),
    ),
)
