"""Runs ranks as threads of one process, on torch's threaded process group, so that one GPU is enough.

NCCL refuses two ranks on one GPU, and gloo cannot gather CUDA tensors.
"""

import functools
import queue
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo
import torch.distributed as dist

from dtensor_fixes.reproducers import harness
from dtensor_fixes.reproducers.devices import skip_if_unsuited, use_device
from dtensor_fixes.reproducers.processes import Call, first_failure


def run_spawned(call: Call, needs: harness.Needs, device: str) -> None:
    """Makes `call` in a new interpreter, where it is to use `run_as_threads`."""
    skip_if_unsuited(needs, device)
    if needs.own_processes:
        raise harness.NotApplicable(f"needs a process per rank: {needs.own_processes}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        in_folder = functools.partial(_call_in_folder, call, folder)
        harness.raise_if_failed(first_failure([in_folder], "spawn", harness.TIME_LIMIT_SECONDS))


def run_as_threads(call: Call, needs: harness.Needs, device: str) -> None:
    """Raises what the first rank to fail has raised. The process is of no further use."""
    use_device(device)
    if not needs.gloo:
        harness.run_alone(call, needs)
        return
    from torch.testing._internal.distributed import multi_threaded_pg as threaded

    torch._C._distributed_c10d._set_thread_isolation_mode(True)
    threaded._install_threaded_pg()
    turns, store = _Turns(device), dist.HashStore()
    # The places where a rank waits for others.
    threaded.Collective.join = turns.passing_during(threaded.Collective.join)
    threaded._store_based_barrier = turns.passing_during(threaded._store_based_barrier)
    time.sleep = turns.passing_during(time.sleep)  # between looks at the store
    errors: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
    all_finished = threading.Barrier(needs.gloo)

    def run_rank(rank: int) -> None:
        turns.take()
        try:
            use_device(device)
            harness.run_in_group(call, "threaded", store, rank, needs.gloo)
        except BaseException as error:
            errors.put(error)  # It keeps the turn, which stops the others.
        else:
            errors.put(None)
            turns.give()
            # Without a GPU, some releases give the process a CUDA device guard that is freed with the first thread
            # to make fake tensors. The next thread to make them would crash.
            all_finished.wait()

    # Where settings are the process's and not the thread's, the first rank to finish would take them from the rest.
    with torch._dynamo.config.patch(harness.DYNAMO_CONFIG):
        for rank in range(needs.gloo):
            threading.Thread(target=run_rank, args=(rank,), name=f"rank {rank}", daemon=True).start()
        for _ in range(needs.gloo):
            if (error := errors.get()) is not None:
                raise error


def _call_in_folder(call: Call, folder: str) -> None:
    harness.prepare_process(folder)
    call()


class _Turns:
    """Lets one rank run at a time, since tracing is not thread-safe and the ranks share the random generators."""

    def __init__(self, device: str) -> None:
        self._lock = threading.Lock()
        self._holder: threading.Thread | None = None
        self._generators = [torch.default_generator]
        if device == "cuda":
            self._generators.append(torch.cuda.default_generators[torch.cuda.current_device()])

    def take(self) -> None:
        self._lock.acquire()
        self._holder = threading.current_thread()

    def give(self) -> None:
        self._holder = None
        self._lock.release()

    def passing_during(self, wait: Callable[..., Any]) -> Callable[..., Any]:
        """Lets other ranks run during `wait`. Afterwards this one draws the numbers that it would have drawn alone."""

        @functools.wraps(wait)
        def wait_out_of_turn(*args: Any, **kwargs: Any) -> Any:
            if self._holder is not threading.current_thread():
                return wait(*args, **kwargs)  # a thread that is no rank, or a wait inside another
            states = [generator.get_state() for generator in self._generators]
            self.give()
            try:
                return wait(*args, **kwargs)
            finally:
                self.take()
                for generator, state in zip(self._generators, states):
                    generator.set_state(state)

        return wait_out_of_turn
