"""Runs programs in forked processes, so that a crash or a hang is one more outcome and the sweep goes on."""

import contextlib
import functools
import gc
import logging
import math
import multiprocessing
import os
import signal
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection, wait

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import placement_types
from torch.testing._internal.distributed.fake_pg import FakeStore

from scripts.sweep.judge import Outcome, RealRank, SimulatedRanks, judge
from scripts.sweep.program import Program

# Some views of empty tensors loop for ever. A limit on CPU time catches that early, however busy the machine is.
CPU_LIMIT_S = 4
SLOW_CPU_LIMIT_S = 60
ANSWER_TIMEOUT_S = 300
# Once a rank has failed, the others either fail too, at once, or wait for it in a collective.
FAILURE_TIMEOUT_S = 3

# Runs on every rank.
Task = Callable[[RealRank], Outcome]


class Workers:
    """One process group for each mesh, started on first use and again after a failure that may have broken it."""

    def __init__(self, backend: str, keep_caches: bool = False) -> None:
        self._backend, self._keep_caches = backend, keep_caches
        self._groups: dict[tuple[str, tuple[int, ...], bool], _Group] = {}

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        for group in self._groups.values():
            group.stop()

    def run(self, program: Program) -> Outcome:
        # Simulated ranks cannot be compiled, and their tensors take another way back from a view than plain ones.
        backend = "gloo" if program.mode == "compiled" or program.writes else self._backend
        task = functools.partial(judge, program, keep_caches=self._keep_caches)
        cpu_limit = SLOW_CPU_LIMIT_S if program.mode == "compiled" else CPU_LIMIT_S
        return self.run_task(task, backend, program.mesh, program.flattened, cpu_limit)

    def run_task(self, task: Task, backend: str, mesh: tuple[int, ...], flattened: bool, cpu_limit: float) -> Outcome:
        key = (backend, mesh, flattened)
        # Mismatched collectives can kill a rank after it has answered.
        if key in self._groups and not self._groups[key].is_alive():
            self._groups.pop(key).stop()
        if key not in self._groups:
            self._groups[key] = _Group(*key)
        outcomes = self._groups[key].run(task, cpu_limit)
        failures = [outcome for outcome in outcomes if outcome and outcome.verdict == "error"]
        if None in outcomes or 0 < len(failures) < len(outcomes):
            self._groups.pop(key).stop()
            return Outcome(
                "error", f"on some ranks only: {failures[0].detail}" if failures else "a rank crashed or hung"
            )
        return max(filter(None, outcomes), key=lambda outcome: outcome.verdict != "right")


class _Group:
    def __init__(self, backend: str, shape: tuple[int, ...], flattened: bool) -> None:
        context = multiprocessing.get_context("fork")
        self._folder = tempfile.TemporaryDirectory()
        self._pipes, self._processes = [], []
        for rank in range(math.prod(shape) if backend == "gloo" else 1):
            ours, theirs = context.Pipe()
            arguments = (theirs, backend, shape, flattened, rank, os.path.join(self._folder.name, "store"))
            process = context.Process(target=_serve, args=arguments, daemon=True)
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)

    def run(self, task: Task, cpu_limit: float) -> list[Outcome | None]:
        """Each rank's outcome; None for a rank that gave none."""
        for pipe in self._pipes:
            with contextlib.suppress(ConnectionError):  # The rank has just died, which shows below.
                pipe.send((task, cpu_limit))
        outcomes: dict[Connection, Outcome] = {}
        timeout: float = ANSWER_TIMEOUT_S
        while (waiting := [pipe for pipe in self._pipes if pipe not in outcomes]) and wait(waiting, timeout):
            pipe = next(pipe for pipe in waiting if pipe.poll())
            try:
                outcomes[pipe] = pipe.recv()
            except (EOFError, ConnectionResetError):
                break
            if outcomes[pipe].verdict == "error":
                timeout = FAILURE_TIMEOUT_S
        return [outcomes.get(pipe) for pipe in self._pipes]

    def is_alive(self) -> bool:
        return all(process.is_alive() for process in self._processes)

    def stop(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()
        self._folder.cleanup()


def _serve(pipe: Connection, backend: str, shape: tuple[int, ...], flattened: bool, rank: int, store: str) -> None:
    gc.freeze()  # or every collection would walk, and so copy, all of torch
    logging.disable(logging.CRITICAL)
    size = math.prod(shape)
    if backend == "gloo":
        dist.init_process_group("gloo", store=dist.FileStore(store, size), rank=rank, world_size=size)
        placement_types.shard_dim_alltoall = _all_to_all
    else:
        dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=size)
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=tuple(f"dim{dim}" for dim in range(len(shape))))
    if flattened:
        mesh._flatten()
    ranks = RealRank(mesh) if backend == "gloo" else SimulatedRanks(mesh)
    parent = multiprocessing.parent_process()
    assert parent is not None
    while parent.sentinel not in wait([pipe, parent.sentinel]):
        task, cpu_limit = pipe.recv()
        signal.setitimer(signal.ITIMER_VIRTUAL, cpu_limit)
        pipe.send(task(ranks))


def _all_to_all(local: torch.Tensor, gather_dim: int, shard_dim: int, mesh: DeviceMesh, mesh_dim: int) -> torch.Tensor:
    """What CUDA runs to go from one `Shard` to another. For a CPU, torch would gather and cut instead."""
    return torch.ops._dtensor.shard_dim_alltoall(local, gather_dim, shard_dim, mesh.get_group(mesh_dim).group_name)
