"""Runs calls in fresh processes, and tells how each ended."""

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

Call = Callable[[], None]
# A fork costs no imports, but cannot use a GPU if its parent has so much as looked for one. A spawned call is pickled.
StartMethod = Literal["fork", "spawn"]


class Failure(NamedTuple):
    """Why a call did not return: it raised, crashed or hung, or it asked to be skipped."""

    summary: str
    details: str = ""
    is_skip: bool = False


class FreshProcess:
    """Makes one call, then stays until it is closed or its parent has ended."""

    def __init__(self, call: Call, start_method: StartMethod) -> None:
        context: Any = multiprocessing.get_context(start_method)
        self._reader, writer = context.Pipe(duplex=False)
        self._process = context.Process(target=_report_outcome, args=(call, writer))
        self._process.start()
        writer.close()

    def fileno(self) -> int:
        """Turns readable when the call has ended."""
        return self._reader.fileno()

    def has_ended(self) -> bool:
        return self._reader.poll()

    def read_failure(self) -> Failure | None:
        """To be called once, after the call has ended."""
        try:
            return self._reader.recv()
        except EOFError:
            self._process.join()
            code = self._process.exitcode
            return Failure(f"crashed with {signal.Signals(-code).name if code < 0 else f'status {code}'}")

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._reader.close()


def first_failure(calls: Sequence[Call], start_method: StartMethod, seconds: float) -> Failure | None:
    """Makes the calls side by side. The first to fail ends the others, which may be waiting for it."""
    with contextlib.ExitStack() as stack:
        waiting: list[Any] = [
            stack.enter_context(contextlib.closing(FreshProcess(call, start_method))) for call in calls
        ]
        deadline = time.monotonic() + seconds
        while waiting:
            ready: list[Any] = multiprocessing.connection.wait(waiting, max(deadline - time.monotonic(), 0))
            if not ready:
                return hang(seconds)
            waiting.remove(ready[0])
            if failure := ready[0].read_failure():
                return failure
    return None


def hang(seconds: float) -> Failure:
    return Failure(f"hung for {seconds:g} seconds")


def _report_outcome(call: Call, writer: Any) -> None:
    def exit_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    watcher = threading.Thread(target=exit_with_parent, daemon=True)
    watcher.start()
    failure = None
    try:
        call()
    except BaseException as error:
        failure = _describe(error)
    sys.stdout.flush()
    writer.send(failure)
    # Leaving now would close connections that other ranks still use, and their errors would hide this outcome.
    watcher.join()


def _describe(error: BaseException) -> Failure:
    # Dynamo wraps a backend's error, and one that an op raises on fake tensors.
    cause = getattr(error, "inner_exception", error)
    while "fake tensor" in str(cause) and cause.__context__ is not None:
        cause = cause.__context__
    kind, message = type(cause).__name__, next(iter(str(cause).strip().splitlines()), "")
    if kind in ("NotApplicable", "Skipped"):
        return Failure(message, is_skip=True)
    summary = message if kind == "AssertionError" and message else f"{kind}: {message}"
    return Failure(summary, "".join(traceback.format_exception(error)))
