"""Runs programs in forked processes, so that a crash or a hang is one more outcome and the sweep goes on."""

import gc
import logging
import math
import multiprocessing
import os
import signal
import tempfile
from multiprocessing.connection import Connection, wait

import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

from scripts.sweep.judge import Outcome, RealRank, SimulatedRanks, judge
from scripts.sweep.program import Program

# Some views of empty tensors loop for ever. A limit on CPU time catches that early, however busy the machine is.
CPU_LIMIT_S = 4
ANSWER_TIMEOUT_S = 120
# Once a rank has failed, the others either fail too, at once, or wait for it in a collective.
FAILURE_TIMEOUT_S = 0.5


class Workers:
    """One process group for each mesh, started on first use and again after a failure that may have broken it."""

    def __init__(self, backend: str) -> None:
        self._backend = backend
        self._groups: dict[tuple[tuple[int, ...], bool], _Group] = {}

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        for group in self._groups.values():
            group.stop()

    def run(self, program: Program) -> Outcome:
        key = (program.mesh, program.flattened)
        if key not in self._groups:
            self._groups[key] = _Group(self._backend, *key)
        outcomes = self._groups[key].run(program)
        failures = [outcome for outcome in outcomes if outcome and outcome.verdict == "error"]
        if None in outcomes or 0 < len(failures) < len(outcomes):
            self._groups.pop(key).stop()
            return failures[0] if failures else Outcome("error", "a rank crashed or hung")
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

    def run(self, program: Program) -> list[Outcome | None]:
        """Each rank's outcome; None for a rank that gave none."""
        for pipe in self._pipes:
            pipe.send(program)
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
    else:
        dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=size)
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=tuple(f"dim{dim}" for dim in range(len(shape))))
    if flattened:
        mesh._flatten()
    ranks = RealRank(mesh) if backend == "gloo" else SimulatedRanks(mesh)
    parent = multiprocessing.parent_process()
    assert parent is not None
    while parent.sentinel not in wait([pipe, parent.sentinel]):
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_LIMIT_S)
        pipe.send(judge(pipe.recv(), ranks))
