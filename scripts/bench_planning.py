"""What planning and warm ops cost, patched over stock: `python -m scripts.bench_planning`.

In each turn the two sides run in fresh forks, on a fake process group, at the same time and on the same core. So both
meet the same changes in the machine's speed. A figure is the median of the turns' ratios of CPU time.
"""

import argparse
import gc
import logging
import math
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import torch
import torch._dynamo
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing._internal.distributed.fake_pg import FakeStore

import dtensor_fixes
from scripts.ratios import describe_ratio

Make = Callable[[int], DTensor]
FSDP_TP = (_StridedShard(0, split_factor=2), Shard(0))
FORK = multiprocessing.get_context("fork")
BOTH_READY = FORK.Barrier(2)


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


def warm_views(make: Make, count: int) -> None:
    x = make(8)
    for _ in range(count):
        x.view(-1, 2, 4).transpose(1, 2).unsqueeze(1)


def warm_slices(make: Make, count: int) -> None:
    x = make(8)
    for _ in range(count):
        x[:, 2:6][:, 1]


def warm_gathering_slices(make: Make, count: int) -> None:
    x = make(8)
    for _ in range(count):
        x[1:7]


def warm_writes(make: Make, count: int) -> None:
    x = make(8)
    for _ in range(count):
        x.mul_(1).add_(x, alpha=0)


def new_products(make: Make, count: int) -> None:
    for columns in range(8 + count, 8 + 2 * count):
        x = make(columns)
        ((x @ x.t()).softmax(-1) @ x + x).sum(0)


def warm_redistributions(make: Make, count: int) -> None:
    x = make(8)
    for _ in range(count):
        x.redistribute(placements=[Replicate()])


def warm_from_local(make: Make, count: int) -> None:
    x = make(8)
    local, mesh, placements = x.to_local(), x.device_mesh, x.placements
    for _ in range(count):
        DTensor.from_local(local, mesh, placements)


def warm_mesh_slices(make: Make, count: int) -> None:
    mesh = make(8).device_mesh
    for _ in range(count):
        mesh["dim1"]


ROWS: dict[str, tuple[Callable[[Make, int], None], int, tuple[int, ...], tuple[Placement, ...]]] = {
    "first optimizer step, 700 FSDP + TP weights": (optimizer_step, 700, (4, 2), FSDP_TP),
    "first infinity norm, 700 weights on 16,384 ranks": (infinity_norm, 700, (16384,), (Shard(0),)),
    "new shapes, strided": (new_shapes, 60, (4, 2), FSDP_TP),
    "new shapes, plain": (new_shapes, 60, (4, 2), (Shard(0), Shard(1))),
    "new shapes, 3-D mesh": (new_products, 8, (2, 2, 2), (Replicate(), Shard(0), Shard(1))),
    "new shapes, 4-D mesh": (new_products, 2, (2, 2, 2, 2), (Replicate(), Shard(0), Shard(0), Shard(1))),
    "warm redistribute": (warm_redistributions, 1000, (4,), (Shard(0),)),
    "warm from_local": (warm_from_local, 4000, (4,), (Shard(0),)),
    "warm mesh slices": (warm_mesh_slices, 1000, (4, 2), (Shard(0), Shard(1))),
    "warm ops": (warm_ops, 3000, (4,), (Shard(0),)),
    "warm views": (warm_views, 3000, (4,), (Shard(0),)),
    "warm slices": (warm_slices, 3000, (4,), (Shard(0),)),
    "warm slices of the sharded dimension": (warm_gathering_slices, 1000, (4,), (Shard(0),)),
    "warm in-place ops": (warm_writes, 6000, (4,), (Shard(0),)),
}


def cpu_seconds(row: str, patched: bool) -> float:
    if not patched:
        dtensor_fixes.revert()
    work, count, shape, placements = ROWS[row]
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=math.prod(shape))
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=tuple(f"dim{dim}" for dim in range(len(shape))))

    def make(columns: int) -> DTensor:
        return DTensor.from_local(torch.ones(2, columns), mesh, placements)

    work(make, 1)  # pays for torch's lazy imports
    BOTH_READY.wait(timeout=120)
    start = time.process_time()
    work(make, count)
    return time.process_time() - start


def turn(row: str, control: bool) -> list[float]:
    with ProcessPoolExecutor(2, FORK) as forks:
        return list(forks.map(cpu_seconds, [row, row], [False, not control]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=7, help="for each row (default: %(default)s)")
    parser.add_argument("--control", action="store_true", help="run stock on both sides, to show the noise")
    parser.add_argument("--rows", default="", help="only the rows whose name has this text")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    gc.freeze()  # or each fork's collector would walk all of torch
    for row in (row for row in ROWS if options.rows in row):
        turns = [turn(row, options.control) for _ in range(options.turns)]
        print(f"{row}: {describe_ratio(turns)}", flush=True)


if __name__ == "__main__":
    main()
