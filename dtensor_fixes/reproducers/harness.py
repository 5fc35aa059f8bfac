"""Runs a function in fresh processes, as the ranks of a process group, and compares its results with plain tensors.

The processes must be fresh because DTensor's caches let an earlier eager call hide a compile failure. They are
forked, so that torch is imported only once; `threads` and `job` start the same functions in ways that suit GPUs.
`export` copies the helpers that a reproducer uses into its test, where torch's own test classes take the place of
`isolated`.
"""

import contextlib
import datetime
import functools
import gc
import importlib
import os
import re
import sys
import tempfile
import unittest
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch._dynamo
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor
from torch.testing._internal.distributed.fake_pg import FakeStore

from dtensor_fixes.reproducers.processes import Call, Failure, first_failure

DEVICE = "cpu"
TIME_LIMIT_SECONDS: float = 600
# Data-dependent sizes stay in the graph, as in torchtitan.
DYNAMO_CONFIG = {"capture_scalar_outputs": True, "capture_dynamic_output_shape_ops": True}


class NotApplicable(unittest.SkipTest):
    """The installed release lacks the feature that the fault is in, or the reproducer cannot run on these ranks."""


class RankFailure(AssertionError):
    """A rank raised, crashed or hung. `summary` says which, in one line."""

    def __init__(self, summary: str, details: str = "") -> None:
        super().__init__(f"{summary}\n\n{details}".strip())
        self.summary = summary


class Needs(NamedTuple):
    """The arguments of `isolated`, which the function that it returns has as `needs`."""

    gloo: int
    fake: int
    rank: int
    own_processes: str
    cpu_only: str


def isolated(
    gloo: int = 0, fake: int = 0, rank: int = 0, own_processes: str = "", cpu_only: str = ""
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Makes a function run on `gloo` real ranks, or as `rank` of a fake group of `fake`, or with no group.

    `own_processes` says why the ranks cannot be threads, and `cpu_only` why the tensors cannot be on a GPU.
    """
    needs = Needs(gloo, fake, rank, own_processes, cpu_only)

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> None:
            run_in_forks(functools.partial(function, *args, **kwargs), needs)

        run.needs = needs  # type: ignore[attr-defined]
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


def raise_if_failed(failure: Failure | None) -> None:
    if failure is not None:
        raise NotApplicable(failure.summary) if failure.is_skip else RankFailure(failure.summary, failure.details)


def prepare_process(folder: str) -> None:
    os.environ.update(REPRODUCER_FOLDER=folder, TORCHINDUCTOR_CACHE_DIR=os.path.join(folder, "inductor"))
    torch.set_num_threads(1)


def run_in_group(call: Call, backend: str, store: dist.Store, rank: int, size: int) -> None:
    timeout = dist.distributed_c10d.default_pg_timeout = datetime.timedelta(seconds=TIME_LIMIT_SECONDS)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)
    _run_seeded(call)


def run_alone(call: Call, needs: Needs) -> None:
    if needs.fake:
        dist.init_process_group("fake", store=FakeStore(), rank=needs.rank, world_size=needs.fake)
    _run_seeded(call)


def _run_seeded(call: Call) -> None:
    torch.manual_seed(0)
    with torch._dynamo.config.patch(DYNAMO_CONFIG):
        call()


def run_in_forks(call: Call, needs: Needs) -> None:
    def run_rank(folder: str, rank: int) -> None:
        prepare_process(folder)
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        if needs.gloo:
            run_in_group(call, "gloo", dist.FileStore(os.path.join(folder, "store"), needs.gloo), rank, needs.gloo)
        else:
            run_alone(call, needs)

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        ranks = [functools.partial(run_rank, folder, rank) for rank in range(needs.gloo or 1)]
        raise_if_failed(first_failure(ranks, "fork", TIME_LIMIT_SECONDS))
