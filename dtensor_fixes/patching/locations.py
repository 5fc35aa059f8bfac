"""The line of the user's program that an op comes from. Torch is looked up in `sys.modules`, never imported."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

UNKNOWN = "unknown"

_NOT_THE_USERS = frozenset({"torch", "dtensor_fixes", "fx_partition", "meta_overrides", *sys.stdlib_module_names})
# Not from `sys.modules`, which lacks the package where only vLLM's plugin has been loaded.
_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__))
_MOST_FORWARD_LINES = 50_000

# The op and the line that made an autograd node, by the node's sequence number.
_forward_lines: dict[int, tuple[object, str]] = {}


def user_location() -> str:
    """`file:line` outside torch and this package. For a backward op it is the forward line, where that is known."""
    torch = sys.modules.get("torch")
    node = torch._C._current_autograd_node() if torch is not None else None
    line = (node is not None and _forward_line(node)) or _line_being_compiled() or _calling_line()
    if line == UNKNOWN and node is not None:
        return _line_waiting_for_backward()
    return line


def remember_forward_line(op: object) -> None:
    """To be called while `op` is dispatched, by when autograd has made its node."""
    torch = sys.modules["torch"]
    if torch.is_grad_enabled():
        if len(_forward_lines) >= _MOST_FORWARD_LINES:
            _forward_lines.clear()
        number = torch.autograd._get_sequence_nr() - 1
        if number not in _forward_lines:  # An op that needs no gradient finds the number of an earlier one.
            _forward_lines[number] = op, _calling_line()


def _forward_line(node: Any) -> str | None:
    op, line = _forward_lines.get(node._sequence_nr(), (None, None))
    # The number alone could be that of a node from another thread, or from an op that nobody saw.
    if node.name().partition("Backward")[0].lower() in str(op).replace("_", "") and line:
        return line
    recorded = re.findall(r'File "(.*)", line (\d+)', "".join(node.metadata.get("traceback_", ())))  # by anomaly mode
    return _last_outside_libraries(recorded)


def _line_being_compiled() -> str | None:
    guards = sys.modules.get("torch._guards")
    if guards is None or guards.TracingContext.try_get() is None:
        return None
    return _last_outside_libraries([(frame.filename, frame.lineno) for frame in guards.TracingContext.extract_stack()])


def _last_outside_libraries(lines: list[tuple[str, Any]]) -> str | None:
    folders = (sys.modules["torch"].__path__[0] + os.sep, _OWN_FOLDER + os.sep)
    return next((f"{file}:{line}" for file, line in reversed(lines) if not file.startswith(folders)), None)


def _line_waiting_for_backward() -> str:
    """Autograd runs an accelerator's ops in a thread of its own, whose stack has no line of the user's."""
    lines = set()
    for frame in sys._current_frames().values():
        if frame.f_code.co_name == "_engine_run_backward":
            lines.add(_calling_line(frame))
    lines.discard(UNKNOWN)
    # Of several threads that wait at different lines, nothing tells whose backward pass this is.
    return lines.pop() if len(lines) == 1 else UNKNOWN


def _calling_line(innermost: FrameType | None = None) -> str:
    for frame in _frames(innermost or sys._getframe()):
        # The code that FX generates has no module name.
        if frame.f_globals.get("__name__", "torch").partition(".")[0] not in _NOT_THE_USERS:
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return UNKNOWN


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
