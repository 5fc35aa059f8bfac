"""Forked ranks share their parent's hashes, so the second rank is a new interpreter, as under torchrun."""

import itertools
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Shard
from torch.testing._internal.distributed.fake_pg import FakeStore

from dtensor_fixes.reproducers.harness import NotApplicable, isolated


def placements_on(rank: int) -> str:
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=4)
    try:
        x = DTensor.from_local(torch.ones(4, 2, 4), init_device_mesh("cpu", (2, 2)), [Shard(1), Partial()])
        return str(x.aminmax(dim=2).min.placements)
    finally:
        dist.destroy_process_group()


def seed_with_another_order() -> str:
    """A hash seed under which a small set is ordered otherwise than in this process.

    The order depends on whether a Partial takes the slot of Shard(0).
    """

    def collides(hash_of_sum: int) -> bool:
        return (1 + hash_of_sum) % 16 == 0

    def hash_under(seed: str) -> int:
        command = [sys.executable, "-S", "-c", "print(hash('sum'))"]
        return int(subprocess.check_output(command, env={**os.environ, "PYTHONHASHSEED": seed}))

    return next(seed for seed in map(str, itertools.count()) if collides(hash_under(seed)) != collides(hash("sum")))


@isolated(own_processes="it makes its own process groups")
def reproduce() -> None:
    if torch.__version__ < "2.11":
        raise NotApplicable("no op is planned through its decomposition")
    with (
        mock.patch.dict(os.environ, PYTHONHASHSEED=seed_with_another_order()),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other_rank,
    ):
        theirs = other_rank.submit(placements_on, 1).result()
    ours = placements_on(0)
    assert ours == theirs, f"silently wrong: rank 0 has {ours}, and rank 1 has {theirs}"
