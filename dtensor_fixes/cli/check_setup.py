"""Decides where `check` runs the reproducers: on which device, and as which kind of ranks."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import NamedTuple

from dtensor_fixes.cli.common import JobFailure, UsageError

DEVICES = ("cpu", "cuda")


class Setup(NamedTuple):
    """The ranks are those of a `job`, or `threads` of a spawned process, or else forks."""

    device: str = "cpu"
    threads: bool = False
    # What keys start with in the store of a torchrun job, and this process's rank in it.
    job: str | None = None
    rank: int = 0

    @property
    def ranks(self) -> str:
        return "torchrun" if self.job else "threads" if self.threads else "forks"

    def describe(self) -> str:
        if self.job:
            backend = "gloo" if self.device == "cpu" else "NCCL"
            return f"on {self.device}, over {backend}, in a job of size {os.environ['WORLD_SIZE']}"
        return f"on {self.device}, " + ("with the ranks as threads of one process" if self.threads else "over gloo")


@contextlib.contextmanager
def chosen_setup(device: str | None, threads: bool, request: dict[str, object]) -> Iterator[Setup]:
    """Under torchrun the block is spent in the job, all of whose ranks must have the same `request`."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        if device == "cuda":
            require_gpus(1)
        yield Setup(device or "cpu", threads or device == "cuda")
        return
    if threads:
        raise UsageError("under torchrun the ranks are the job's; leave out --threads, or start `check` by itself")
    import torch.distributed

    from dtensor_fixes.reproducers.job import joined_job

    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    if device == "cuda":
        require_gpus(int(os.environ["LOCAL_WORLD_SIZE"]))
    try:
        with joined_job() as job:
            _refuse_differences(job.exchange("request", json.dumps({**request, "device": device})))
            yield Setup(device, job=job.name, rank=job.rank)
    except torch.distributed.DistError as error:
        raise JobFailure(f"lost touch with the job's other ranks: {str(error).splitlines()[0]}") from None


def require_gpus(count: int) -> None:
    """This may start CUDA, after which the process must not fork."""
    import torch

    if not torch.cuda.is_available():
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        cause = "finds none" + ("" if visible is None else f" with CUDA_VISIBLE_DEVICES={visible!r}")
        if not torch.backends.cuda.is_built():
            cause = "was built without CUDA"
        raise UsageError(f"--device cuda needs a GPU, and torch {torch.__version__} {cause}; use --device cpu")
    if torch.cuda.device_count() < count:
        raise UsageError(
            f"NCCL needs a GPU for each of this node's {count} ranks, and torch finds {torch.cuda.device_count()}; "
            "lower --nproc-per-node, or run `dtensor-fixes check --device cuda` without torchrun"
        )


def _refuse_differences(requests: list[str]) -> None:
    first, *others = map(json.loads, requests)
    for rank, other in enumerate(others, 1):
        for name in first:
            if other[name] != first[name]:
                raise UsageError(
                    f"rank 0 has {name} {first[name]}, but rank {rank} has {other[name]}; start every rank alike"
                )
