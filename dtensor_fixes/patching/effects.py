"""What the fixes have changed in this process.

`export` leaves out every statement that calls a function of this module or of `sharding.effects`, with the `if` or
`for` around it if that holds nothing else. So whatever is computed only for a note goes into that statement.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

from dtensor_fixes.patching.locations import user_location

# Per fix, so that one which acts on every new shape cannot crowd out the others.
_MOST_PER_FIX = 200


class Effect(NamedTuple):
    """A fix has changed what `op` does when it is called from `location`, a `file:line`."""

    id: str
    op: str
    location: str
    detail: str


# For each fix, the first effect on each op at each location.
_recorded: dict[str, dict[tuple[str, str], Effect]] = {}
listeners: list[Callable[[Effect], object]] = []


def note_effect(fix_id: str, op: object, detail: str) -> None:
    """To be called where a fix departs from what stock would do, and never on the path of a warm op."""
    compiler = sys.modules.get("torch.compiler")
    if compiler is not None and compiler.is_dynamo_compiling():
        return  # Dynamo is reading this code, not running it, and cannot follow a walk up the stack.
    own = _recorded.setdefault(fix_id, {})
    if len(own) < _MOST_PER_FIX:
        effect = Effect(fix_id, str(op), user_location(), detail)
        if own.setdefault((effect.op, effect.location), effect) is effect:
            for listener in listeners:
                listener(effect)


def note_traced_effect(fix_id: str, op: str, detail: str) -> None:
    """For code that Dynamo reads and does not run. The arguments must be constants."""
    note_effect(fix_id, op, detail)


# What `torch.compiler.assume_constant_result` sets, without importing torch: Dynamo makes the call while it traces.
note_traced_effect._dynamo_marked_constant = True  # type: ignore[attr-defined]


def effects() -> list[Effect]:
    """What the fixes have changed in this process: records with `id`, `op`, `location` and `detail`."""
    return [effect for own in list(_recorded.values()) for effect in list(own.values())]
