"""A process's place in a torchrun job, and the store through which it reaches the other ranks."""

import contextlib
import datetime
import functools
import os
from collections.abc import Iterator

import torch.distributed as dist

# Nodes may differ by minutes in how long they take to import torch.
_TIME_TO_MEET = datetime.timedelta(seconds=300)


class Job:
    """Its keys in the store start with `name`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self.local_rank = int(os.environ["LOCAL_RANK"])

    @functools.cached_property
    def store(self) -> dist.Store:
        address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        return dist.PrefixStore(self.name, dist.TCPStore(address, port, is_master=False, timeout=_TIME_TO_MEET))

    def exchange(self, key: str, value: str) -> list[str]:
        """Every rank's value, once all have given theirs."""
        self.store.set(f"{key}/{self.rank}", value)
        return [each.decode() for each in self.store.multi_get([f"{key}/{rank}" for rank in range(self.size)])]


@contextlib.contextmanager
def joined_job() -> Iterator[Job]:
    """For the process that torchrun has started. Unless the launcher serves the store, rank 0 does, until all leave."""
    store, rank, _ = next(dist.rendezvous("env://", timeout=_TIME_TO_MEET))
    # The launcher's store outlives a restart and an earlier command of the job, whose outcomes must not be read.
    attempt = f"dtensor-fixes/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    command = store.add(f"{attempt}/commands/{rank}", 1)
    job = Job(f"{attempt}/{command}")
    yield job
    job.store.set(f"left/{rank}", "")
    if rank == 0:
        job.store.wait([f"left/{other}" for other in range(job.size)])
