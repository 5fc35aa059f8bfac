from typing import Any

from torch.utils._pytree import tree_leaves

from dtensor_fixes.patching.effects import note_effect


def write_to_the_wrapped_tensor(func: Any, args: Any, kwargs: Any, e: Any) -> Any:
    # While tracing, wait_tensor returns a new tensor, and a write to that would be lost.
    if func._schema.is_mutable and _is_written(e, func, args, kwargs):
        if type(e.elem).__name__ == "FunctionalTensor":
            note_effect("collective-input-write", func, "the write reaches the input")
        e.trigger_wait()
        return e.elem


def _is_written(tensor: Any, op: Any, args: Any, kwargs: Any) -> bool:
    """An operand that is only read must stay the result of the wait, or a graph could read it earlier."""
    for position, parameter in enumerate(op._schema.arguments):
        if parameter.alias_info is not None and parameter.alias_info.is_write:
            value = args[position] if position < len(args) else (kwargs or {}).get(parameter.name)
            if any(leaf is tensor for leaf in tree_leaves(value)):
                return True
    return False
