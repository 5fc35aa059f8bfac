"""What planning and warm ops cost, patched over stock: `python -m scripts.bench_planning`.

Each side runs in fresh forks, on a fake process group. A figure is the ratio of the least CPU times.
"""

import argparse
import gc
import logging
import math
import multiprocessing
import time
from collections.abc import Callable

import torch
import torch._dynamo
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Placement, Shard
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing._internal.distributed.fake_pg import FakeStore

import dtensor_fixes

Make = Callable[[int], DTensor]
FSDP_TP = (_StridedShard(0, split_factor=2), Shard(0))


def optimizer_step(make: Make, count: int) -> None:
    weights = [torch.nn.Parameter(make(8 + number % 7)) for number in range(count)]
    for weight in weights:
        weight.grad = weight.detach().clone()
    torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
    torch.optim.AdamW(weights, foreach=True).step()


def infinity_norm(make: Make, count: int) -> None:
    torch.nn.utils.get_total_norm([make(8 + number % 7) for number in range(count)], math.inf, foreach=True)


def new_shapes(make: Make, count: int) -> None:
    for columns in range(8 + count, 8 + 2 * count):
        make(columns).square().t().sum(0).sqrt()


def warm_ops(make: Make, count: int) -> None:
    x = make(8)
    for _ in range(count):
        (x + x).t().sum(1).view(-1, 1)


def warm_writes(make: Make, count: int) -> None:
    x = make(8)
    for _ in range(count):
        x.mul_(1).add_(x, alpha=0)


ROWS: dict[str, tuple[Callable[[Make, int], None], int, tuple[int, ...], tuple[Placement, ...]]] = {
    "first optimizer step, 700 FSDP + TP weights": (optimizer_step, 700, (4, 2), FSDP_TP),
    "first infinity norm, 700 weights on 16,384 ranks": (infinity_norm, 700, (16384,), (Shard(0),)),
    "new shapes, strided": (new_shapes, 60, (4, 2), FSDP_TP),
    "new shapes, plain": (new_shapes, 60, (4, 2), (Shard(0), Shard(1))),
    "warm ops": (warm_ops, 3000, (4,), (Shard(0),)),
    "warm in-place ops": (warm_writes, 6000, (4,), (Shard(0),)),
}


def cpu_seconds(row: str, patched: bool) -> float:
    if not patched:
        dtensor_fixes.revert()
    work, count, shape, placements = ROWS[row]
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=math.prod(shape))
    mesh = init_device_mesh("cpu", shape)

    def make(columns: int) -> DTensor:
        return DTensor.from_local(torch.ones(2, columns), mesh, placements)

    work(make, 1)  # pays for torch's lazy imports
    start = time.process_time()
    work(make, count)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3, help="forks for each side of each row (default: %(default)s)")
    turns = parser.parse_args().turns
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    gc.freeze()  # or each fork's collector would walk all of torch
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as forks:
        for row in ROWS:
            samples = [[forks.apply(cpu_seconds, (row, patched)) for patched in (False, True)] for _ in range(turns)]
            stock, patched = map(min, zip(*samples))
            print(f"{row}: {patched / stock:.2f}x stock's {1000 * stock:.0f} ms", flush=True)


if __name__ == "__main__":
    main()
