import functools
import queue
from collections.abc import Callable
from typing import Any

from torch.distributed.checkpoint.storage import WriteResult

from dtensor_fixes.patching.effects import note_effect


def queueing_errors(original: Callable[..., None], result_queue: queue.Queue) -> Callable[..., None]:
    return functools.partial(_write_or_queue_error, original, result_queue)


def raising_errors(original: list[WriteResult] | Exception) -> list[WriteResult]:
    return _results_or_raise(original)


def _write_or_queue_error(write: Callable[..., None], result_queue: queue.Queue, *args: Any) -> None:
    try:
        write(*args)
    except Exception as error:
        result_queue.put(error)


def _results_or_raise(outcome: list[WriteResult] | Exception) -> list[WriteResult]:
    if isinstance(outcome, Exception):
        note_effect("writer-thread-errors", "checkpoint", "the error of a writing thread is raised")
        raise outcome
    return outcome
