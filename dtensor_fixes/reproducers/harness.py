"""Runs a function in fresh processes, as the ranks of a process group, and compares its results with plain tensors.

The processes must be fresh because DTensor's caches let an earlier eager call hide a compile failure. They are
forked, so that torch is imported only once. `export` copies the helpers that a reproducer uses into its test, where
torch's own test classes take the place of `isolated`.
"""

import contextlib
import datetime
import functools
import gc
import importlib
import multiprocessing
import multiprocessing.connection
import os
import re
import signal
import sys
import tempfile
import threading
import time
import traceback
import unittest
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import torch._dynamo
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor
from torch.testing._internal.distributed.fake_pg import FakeStore

DEVICE = "cpu"
TIME_LIMIT_SECONDS: float = 600
# Data-dependent sizes stay in the graph, as in torchtitan.
DYNAMO_CONFIG = {"capture_scalar_outputs": True, "capture_dynamic_output_shape_ops": True}


class NotApplicable(unittest.SkipTest):
    """The installed release lacks the feature that the fault is in."""


class RankFailure(AssertionError):
    """A rank raised, crashed or hung. `summary` says which, in one line."""

    def __init__(self, summary: str, details: str = "") -> None:
        super().__init__(f"{summary}\n\n{details}".strip())
        self.summary = summary


def isolated(gloo: int = 0, fake: int = 0, rank: int = 0) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Makes a function run on `gloo` real ranks, or as `rank` of a fake group of `fake`, or with no group."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> None:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                call = functools.partial(function, *args, **kwargs)
                ranks = range(gloo) if gloo else [rank]
                _run_in_forks([functools.partial(_run_as_rank, call, folder, each, gloo, fake) for each in ranks])

        return run

    return decorate


def warm_up() -> None:
    """Pays once, before any fork, for the compiler's lazy imports and tables, which cost each rank over a second."""
    for module in ("networkx", "torch._inductor.compile_fx", "torch._inductor.fx_passes.joint_graph"):
        with contextlib.suppress(ImportError):  # A reproducer that needs the module reports it.
            importlib.import_module(module)
    # No DTensor, whose caches must stay empty, and no backward pass, after which a fork could not run one.
    compiled(lambda x: x.sin(), dynamic=True)(torch.ones(2))
    torch._dynamo.reset()
    gc.freeze()  # Or each rank's collector walks, and so copies, the whole heap.


def make_mesh(*shape: int, names: Sequence[str] | None = None) -> DeviceMesh:
    return init_device_mesh(DEVICE, shape, mesh_dim_names=tuple(names) if names else None)


def shared_folder() -> Path:
    """A folder that all ranks of this run share, and that is removed after it. An exported test has none."""
    return Path(os.environ["REPRODUCER_FOLDER"])


def compiled(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    torch._dynamo.reset()
    return torch.compile(function, **{"backend": "aot_eager", "fullgraph": True, **options})


def assert_same(got: torch.Tensor, want: torch.Tensor, label: str = "result") -> None:
    """Compares shape, dtype and values; integers exactly. A DTensor is gathered first."""
    if isinstance(got, DTensor):
        got = got.full_tensor()
    tolerance = 1e-4 if want.is_floating_point() or want.is_complex() else 0
    try:
        torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)
    except AssertionError as error:
        raise AssertionError(f"silently wrong: {label}\n{error}") from None


@contextlib.contextmanager
def refusal(*errors: type[Exception], match: str = "") -> Iterator[None]:
    """The block must raise one of `errors`, with a message that `match` is found in."""
    expected = errors or (Exception,)
    try:
        yield
    except expected as error:
        if not re.search(match, str(error)):
            raise
    else:
        raise AssertionError("accepted an invalid request")


def _run_as_rank(call: Callable[[], None], folder: str, rank: int, gloo: int, fake: int) -> None:
    os.environ.update(
        REPRODUCER_FOLDER=folder,
        TORCHINDUCTOR_CACHE_DIR=os.path.join(folder, "inductor"),
        GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
    )
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if DEVICE != "cpu":
        torch.set_default_device(DEVICE)
    if gloo:
        timeout = dist.distributed_c10d.default_pg_timeout = datetime.timedelta(seconds=TIME_LIMIT_SECONDS)
        store = dist.FileStore(os.path.join(folder, "store"), gloo)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=gloo, timeout=timeout)
    elif fake:
        dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=fake)
    with torch._dynamo.config.patch(DYNAMO_CONFIG):
        call()


def _run_in_forks(calls: Sequence[Callable[[], None]]) -> None:
    context = multiprocessing.get_context("fork")
    running = {}
    try:
        for call in calls:
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(target=_report_outcome, args=(call, writer))
            process.start()
            running[reader] = process
            writer.close()
        _raise_first_failure(running)
    finally:
        for reader, process in running.items():
            process.kill()
            process.join()
            reader.close()


def _report_outcome(call: Callable[[], None], writer: Any) -> None:
    def exit_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    watcher = threading.Thread(target=exit_with_parent, daemon=True)
    watcher.start()
    outcome = None
    try:
        call()
    except BaseException as error:
        # Dynamo wraps a backend's error, and one that an op raises on fake tensors.
        cause = getattr(error, "inner_exception", error)
        while "fake tensor" in str(cause) and cause.__context__ is not None:
            cause = cause.__context__
        first_line = next(iter(str(cause).strip().splitlines()), "")
        outcome = type(cause).__name__, first_line, traceback.format_exc()
    sys.stdout.flush()
    writer.send(outcome)
    # Leaving now would close connections that other ranks still use, and their errors would hide this outcome.
    watcher.join()


def _raise_first_failure(running: dict[Any, Any]) -> None:
    waiting, deadline = list(running), time.monotonic() + TIME_LIMIT_SECONDS
    while waiting:
        ready: list[Any] = multiprocessing.connection.wait(waiting, max(deadline - time.monotonic(), 0))
        if not ready:
            raise RankFailure(f"hung for {TIME_LIMIT_SECONDS:g} seconds")
        waiting.remove(ready[0])
        try:
            outcome = ready[0].recv()
        except EOFError:
            running[ready[0]].join()
            code = running[ready[0]].exitcode
            raise RankFailure(f"crashed with {signal.Signals(-code).name if code < 0 else f'status {code}'}") from None
        if outcome is not None:
            kind, message, details = outcome
            if kind in ("NotApplicable", "Skipped"):
                raise NotApplicable(message)
            raise RankFailure(message if kind == "AssertionError" and message else f"{kind}: {message}", details)
