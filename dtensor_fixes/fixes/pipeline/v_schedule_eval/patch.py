from typing import Any

from dtensor_fixes.patching.effects import note_effect


def give_none_without_backward(self: Any) -> Any:
    if not self.has_backward:
        note_effect("v-schedule-eval", "pipeline", "no gradients are handed to the stage before")
        return ()


def take_none_without_backward(self: Any) -> None:
    if not self.has_backward:
        return


def give_no_gradients() -> tuple[()]:
    note_effect("v-schedule-eval", "pipeline", "no gradients are handed to the stage before")
    return ()


def take_no_gradients() -> None:
    return
