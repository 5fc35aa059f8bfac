from typing import Any

from dtensor_fixes.patching.effects import note_effect


def write_to_the_wrapped_tensor(func: Any, e: Any) -> Any:
    # While tracing, wait_tensor returns a new tensor, and a write to that would be lost.
    if func._schema.is_mutable:
        if type(e.elem).__name__ == "FunctionalTensor":
            note_effect("collective-input-write", func, "the write reaches the input")
        e.trigger_wait()
        return e.elem
