import functools
import sys
from typing import Any

import torch

from dtensor_fixes.patching.effects import note_effect

# Code that mentions one of these can tell a collective's result from a plain tensor.
_TELLING_NAMES = frozenset({"__class__", "elem", "completed", "wait", "trigger_wait"})
# What Dynamo guards a wrapper subclass with.
_CLASS_GUARDS = ("TENSOR_MATCH", "TYPE_MATCH", "TENSOR_SUBCLASS_METADATA_MATCH")


def note_type(tx: Any, py_type: type) -> None:
    if _is_collective_class(py_type):
        tx.output.depends_on_collective_class = True


def note_isinstance(tx: Any, arg_type: type, isinstance_type: Any) -> None:
    if _is_collective_class(arg_type) and not _is_the_same_for_plain_tensors(arg_type, isinstance_type):
        tx.output.depends_on_collective_class = True


def _is_collective_class(cls: type) -> bool:
    funcol = sys.modules.get("torch.distributed._functional_collectives")
    return funcol is not None and cls is funcol.AsyncCollectiveTensor


def _is_the_same_for_plain_tensors(cls: type, class_info: Any) -> bool:
    try:
        return issubclass(cls, class_info) == issubclass(torch.Tensor, class_info)
    except TypeError:
        return False  # Such as a protocol, which looks at the instance.


def accept_waited_inputs(self: Any) -> None:
    _guard_inputs_by_metadata(self)


def accept_unless_returned(self: Any, gm: torch.fx.GraphModule) -> None:
    # A view of such an input is rebuilt as a collective's result, which a view of a plain tensor must not be.
    if not _returns_collective_class(gm):
        _guard_inputs_by_metadata(self)


def _returns_collective_class(gm: torch.fx.GraphModule) -> bool:
    outputs = [node for output in gm.graph.find_nodes(op="output") for node in output.all_input_nodes]
    return any(_is_collective_class(type(node.meta.get("example_value"))) for node in outputs)


def _guard_inputs_by_metadata(output: Any) -> None:
    # Exported and packaged graphs keep their guards, which must then be torch's own.
    if not output.export and output.package is None:
        for grapharg in output.graphargs:
            if _is_collective_class(type(grapharg.fake_tensor)) and _can_be_plain(output, grapharg.fake_tensor):
                _guard_by_metadata(output.guards, grapharg.source, grapharg.example)


def _can_be_plain(output: Any, fake: torch.Tensor) -> bool:
    """Whether the graph and its guards would hold for a plain tensor in this input's place."""
    if getattr(output, "depends_on_collective_class", False):
        return False
    # The guards of a symbolic size read it from the wrapped tensor.
    if any(isinstance(size, torch.SymInt) for size in (*fake.shape, *fake.stride(), fake.storage_offset())):
        return False
    for code in output.tracing_context.traced_code:
        strings = [constant for constant in code.co_consts if isinstance(constant, str)]
        if not _TELLING_NAMES.isdisjoint([*code.co_names, *strings]):
            return False
    return True


def _guard_by_metadata(guards: Any, source: Any, example: torch.Tensor) -> None:
    note_effect("collective-recompile", "torch.compile", "an input may also be a plain tensor")
    for guard in list(guards):
        is_on_class = guard.originating_source == source and guard.create_fn_name() in _CLASS_GUARDS
        if is_on_class or _looks_inside(guard.originating_source, source):
            guards.inner.discard(guard)
    guards.add(source.make_guard(functools.partial(COLLECTIVE_OR_PLAIN_MATCH, expected=_guarded_metadata(example))))


def _looks_inside(source: Any, wrapper_source: Any) -> bool:
    if getattr(source, "base", None) != wrapper_source:
        return False
    # By name, since not every release has both classes.
    is_unwrapping = type(source).__name__ in ("SubclassAttrListSource", "UnwrapCollectiveTensorSource")
    return is_unwrapping or getattr(source, "member", None) == "elem"


def COLLECTIVE_OR_PLAIN_MATCH(builder: Any, guard: Any, expected: object) -> None:
    name = builder.arg_ref(guard)
    closure = {"___metadata": _guarded_metadata, "___expected": expected}
    builder.add_python_lambda_leaf_guard_to_root(
        [f"___metadata({name}) == ___expected"], [f"{name} has the metadata {expected}"], closure
    )
    # As for any tensor, the graph may take two inputs to be different objects.
    builder.no_tensor_aliasing_names.append(name)
    builder.no_tensor_aliasing_guard_managers.append(builder.get_guard_manager(guard))


def _guarded_metadata(tensor: Any) -> tuple[Any, ...] | None:
    inner = tensor.elem if _is_collective_class(type(tensor)) else tensor
    if not isinstance(inner, torch.Tensor) or inner.layout != torch.strided:
        return None
    is_marked_dynamic = hasattr(tensor, "_dynamo_dynamic_indices")
    keys = torch._C._dispatch_keys(inner)
    layout = (inner.dtype, inner.device, inner.shape, inner.stride())
    return (type(inner), *layout, tensor.requires_grad, keys.raw_repr(), is_marked_dynamic)


def wait_if_pending(state: Any, act_input_indices: list[int]) -> None:
    for i in act_input_indices:
        # A plain tensor may take the place of a collective's result.
        state.emit(f"if hasattr(args[{i}], 'trigger_wait'): args[{i}] = args[{i}].trigger_wait()")
