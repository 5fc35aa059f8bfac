"""Lets the ranks meet in the store before a collective that stock does not start.

Stock raises there, or does not communicate, so a program may well run the line under `if rank == 0`. A collective
would then hang, or pair with the next one of the other ranks. So the first time that a call stack leads to one, a
rank starts it only once the others have come by the same lines.
"""

import dataclasses
import hashlib
import json
import logging
import sys
import time
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.utils._python_dispatch import _disable_current_modes

_ALL_CAME = b"all came"
_GAVE_UP = b"gave up"
_ELSEWHERE = b"elsewhere"
_SECONDS_BEFORE_WARNING = 20
_LIBRARIES = frozenset({"torch", __name__.partition(".")[0], *sys.stdlib_module_names})

meeting_logger = logging.getLogger(__name__)


@dataclasses.dataclass
class _Meetings:
    """What one rank remembers."""

    passed: set[object] = dataclasses.field(default_factory=set)
    # For each set of ranks, the number of its next meeting.
    numbers: dict[str, int] = dataclasses.field(default_factory=dict)


# By default process group, of which a process has one for each rank that it runs as a thread.
_meetings: "weakref.WeakKeyDictionary[Any, _Meetings]" = weakref.WeakKeyDictionary()


def meet_before_collective(
    fix_id: str,
    what: str,
    specs: Sequence[DTensorSpec],
    way_out: str = "",
    every_time: bool = False,
    depth: int | None = None,
) -> None:
    """Returns once the ranks that share out `specs` have all come here, and raises if they do not.

    With `depth`, only so many of the innermost lines have to be the same.
    """
    mesh = specs[0].mesh
    mesh_dims = tuple(dim for dim in range(mesh.ndim) if _is_shared_out(specs, dim) and mesh.size(dim) > 1)
    if not mesh_dims or mesh.get_coordinate() is None or not _collectives_will_run():
        return
    meetings, stack = _meetings.setdefault(dist.group.WORLD, _Meetings()), tuple(_users_stack())[:depth]
    occasion = what, mesh, mesh_dims, stack
    if (occasion in meetings.passed and not every_time) or dist.get_backend(mesh.get_group(mesh_dims[0])) == "fake":
        return
    where = f"{stack[0][0]}:{stack[0][2]}" if stack else "a line outside your code"
    advice = f"Run it on every rank of the mesh, or on the result of a full_tensor() that all have called. {way_out}"
    problem = f"{fix_id}: {what} at {where} needs a collective, and rank {dist.get_rank()}"
    # The ranks' files need not have the same paths.
    lines = [what, *(f"{function}:{line}" for _, function, line in stack)]
    verdict = _meet(meetings, ranks_along(mesh, mesh_dims), lines, timeout_of(mesh, mesh_dims[0]), problem, advice)
    if verdict != _ALL_CAME:
        outcome = "has waited in vain for the others" if verdict == _GAVE_UP else "has found another at some other line"
        raise RuntimeError(f"{problem} {outcome}. {advice}".strip())
    meetings.passed.add(occasion)


def _is_shared_out(specs: Sequence[DTensorSpec], mesh_dim: int) -> bool:
    return any(not spec.placements[mesh_dim].is_replicate() for spec in specs)


def _collectives_will_run() -> bool:
    """Of compiled code, the ranks meet while Dynamo reads it. A cache may spare some of them the later stages."""
    keys, get_mode = torch._C._TorchDispatchModeKey, torch._C._get_dispatch_mode
    if get_mode(keys.PROXY) is not None or get_mode(keys.FUNCTIONAL) is not None:
        return False
    return get_mode(keys.FAKE) is None or torch._guards.TracingContext.try_get() is not None


def _users_stack() -> Iterator[tuple[str, str, int]]:
    """File, function and line, from the innermost."""
    if torch._guards.TracingContext.try_get() is not None:
        for summary in reversed(torch._guards.TracingContext.extract_stack()):
            yield summary.filename, summary.name, summary.lineno
        return  # Each rank decides for itself when to compile again, and may do so from any caller.
    for frame, line in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__", "torch")  # the code that FX generates has no module
        if module == "multiprocessing.process":
            return  # a forked rank has its parent's frames too
        if module.partition(".")[0] not in _LIBRARIES:
            yield frame.f_code.co_filename, frame.f_code.co_name, line


def ranks_along(mesh: DeviceMesh, mesh_dims: tuple[int, ...]) -> list[int]:
    index = tuple(slice(None) if dim in mesh_dims else own for dim, own in enumerate(mesh.get_coordinate()))
    with _disable_current_modes():
        return sorted(mesh.mesh[index].flatten().tolist())


def timeout_of(mesh: DeviceMesh, mesh_dim: int) -> float:
    group = mesh.get_group(mesh_dim)
    # A group that is written in Python has no backend to ask.
    options = [getattr(group._get_backend(device), "options", None) for device in group._device_types]
    timeouts = [option._timeout for option in options if option is not None]
    return min(timeouts, default=dist.default_pg_timeout).total_seconds()


def _meet(meetings: _Meetings, ranks: list[int], lines: list[str], timeout: float, problem: str, advice: str) -> bytes:
    """The first rank to know how the meeting ends writes that down, and the others abide by it."""
    name = hashlib.sha256(repr(ranks).encode()).hexdigest()[:24]
    store, number = dist.distributed_c10d._get_default_store(), meetings.numbers.get(name, 0)
    while store.check([f"dtensor-fixes/meeting/{name}/{number}/verdict"]):
        number += 1  # it has ended without this rank
    key, meetings.numbers[name] = f"dtensor-fixes/meeting/{name}/{number}", number + 1
    verdict = f"{key}/verdict"

    # Ranks that were started in different ways differ in how far their stacks go.
    lines_of_first = json.loads(store.compare_set(f"{key}/lines", "", json.dumps(lines)))
    if any(own != first for own, first in zip(lines, lines_of_first)):
        return store.compare_set(verdict, "", _ELSEWHERE)
    if store.add(f"{key}/count", 1) == len(ranks):
        return store.compare_set(verdict, "", _ALL_CAME)
    warning = f"{problem} waits for the others, for up to {int(timeout)} s. {advice}"
    wait_until(lambda: store.check([verdict]), timeout, warning)
    return store.compare_set(verdict, "", _GAVE_UP)


def wait_until(has_answer: Callable[[], bool], timeout: float, warning: str) -> bool:
    """False if the time runs out. The store's own `wait` would log an error then."""
    started, has_warned = time.monotonic(), False
    while not has_answer():
        waited = time.monotonic() - started
        if waited >= timeout:
            return False
        if waited > _SECONDS_BEFORE_WARNING and not has_warned:
            meeting_logger.warning("%s", warning)
            has_warned = True
        time.sleep(min(max(waited / 4, 2e-4), 0.5))
    return True
