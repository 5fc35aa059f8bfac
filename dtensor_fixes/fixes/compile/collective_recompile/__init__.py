from dtensor_fixes.patching.anchors import START, assignment_to, loop_over, try_catching
from dtensor_fixes.patching.record import Edit, Fix, Releases, attributes

_BUILTIN = "torch._dynamo.variables.builtin:BuiltinVariable"
_GRAPH = "torch._dynamo.output_graph:OutputGraph"
_COMPILE = f"{_GRAPH}.call_user_compiler"
_READS = (
    *attributes(_GRAPH, "graphargs guards package"),
    *attributes("torch._dynamo.guards:GuardBuilder", "no_tensor_aliasing_names get_guard_manager"),
    "torch._guards:TracingContext.traced_code",
)

FIX = Fix(
    id="collective-recompile",
    symptom="A block that was compiled for the result of a collective is compiled again for a plain tensor",
    errors=("Recompiling function",),
    cause=(
        "Dynamo guards on the class AsyncCollectiveTensor, though the graph computes the same for a plain tensor. From "
        "2.14 it guards the wrapped tensor instead, which differs from a plain one that requires a gradient."
    ),
    change=(
        "An input of static shape is guarded by its metadata alone, unless the traced code has looked at its class. "
        "Dynamic shapes, and the local tensor of a DTensor, are guarded as on stock."
    ),
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#187073",),
    patches=(
        Edit(_COMPILE, "accept_unless_returned", Releases("2.9", "2.11"), before=START, reads=_READS),
        Edit(_COMPILE, "accept_waited_inputs", Releases("2.12"), before=START, reads=_READS),
        Edit(f"{_BUILTIN}.call_type", "note_type", after=try_catching("NotImplementedError")),
        Edit(
            f"{_BUILTIN}.call_isinstance",
            "note_isinstance",
            after=assignment_to("isinstance_type", using="as_python_constant"),
        ),
        Edit(
            "torch._functorch._aot_autograd.subclass_codegen:_codegen_subclass_wrapper_source",
            "wait_if_pending",
            Releases("2.12", "2.13"),
            replace=loop_over("act_input_indices"),
            may_follow=True,  # The first compilation imports its module.
        ),
    ),
    requires=("collective-input-gradient",),
)
