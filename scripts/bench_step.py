"""Host time of clipping and an AdamW step over 300 FSDP + TP weights: `python -m scripts.bench_step`.

The weights are tiny and the process group is fake, so nearly all the time is the host's. Each side runs in a fork.
The warm steps of the three sides take turns on one core, and a figure is the CPU time of the fastest. With `--memory`
it gives what a long run with a changing learning rate keeps instead.
"""

import argparse
import gc
import logging
import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection

import torch
import torch._dynamo
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing._internal.distributed.fake_pg import FakeStore

import dtensor_fixes

LAYOUTS = ([_StridedShard(0, split_factor=8), Shard(0)], [Shard(0), Shard(1)], [Shard(0), Replicate()])
SIDES = ("plain", "stock", "patched")
FORK = multiprocessing.get_context("fork")


def make_step(
    mesh: DeviceMesh | None, count: int, columns: int, implementation: str, decay: float = 1
) -> Callable[[], None]:
    weights = []
    for number in range(count):
        weight = torch.ones(2, columns + number % 5)
        if mesh is not None:
            weight = DTensor.from_local(weight, mesh, LAYOUTS[number % 3])
        weights.append(torch.nn.Parameter(weight))
        weights[-1].grad = torch.ones_like(weight)
    optimizer = torch.optim.AdamW(weights, **{implementation: True})

    def step() -> None:
        optimizer.param_groups[0]["lr"] *= decay
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimizer.step()

    return step


def serve_steps(side: str, implementation: str, parent: Connection) -> None:
    """Answers each request for so many steps with the time of the fastest."""
    if side != "patched":
        dtensor_fixes.revert()
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=64)
    mesh = None if side == "plain" else init_device_mesh("cpu", (8, 8))
    make_step(mesh, 1, 20, implementation)()  # pays for torch's lazy imports
    step = make_step(mesh, 300, 2, implementation)
    gc.freeze()
    while count := parent.recv():
        seconds = []
        for _ in range(count):
            start = time.process_time()
            step()
            seconds.append(time.process_time() - start)
        parent.send(min(seconds))


def report(implementation: str, turns: int) -> None:
    forks = {}
    for side in SIDES:
        forks[side], other_end = FORK.Pipe()
        FORK.Process(target=serve_steps, args=(side, implementation, other_end), daemon=True).start()
        other_end.close()

    def run(side: str, count: int) -> float:
        forks[side].send(count)
        return forks[side].recv()

    first = {side: run(side, 1) for side in SIDES}
    rounds = [{side: run(side, 4) for side in SIDES} for _ in range(turns)]
    plain, stock, patched = (min(times[side] for times in rounds) for side in SIDES)
    for fork in forks.values():
        fork.send(0)
    speed_up = first["stock"] / first["patched"]
    print(
        f"{implementation}: first step {speed_up:.1f}x as fast as stock's {first['stock']:.1f} s; "
        f"warm {patched / plain:.2f}x plain tensors' {1000 * plain:.1f} ms, where stock takes {stock / plain:.2f}x",
        flush=True,
    )


def growth(side: str, implementation: str, steps: int) -> str:
    """What so many steps over 15 weights add, after a hundred."""
    if side != "patched":
        dtensor_fixes.revert()
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=64)
    step = make_step(init_device_mesh("cpu", (8, 8)), 15, 2, implementation, decay=0.999)

    def blocks_and_kib_after(count: int) -> tuple[int, int]:
        for _ in range(count):
            step()
        gc.collect()
        return sys.getallocatedblocks(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    before, after = blocks_and_kib_after(100), blocks_and_kib_after(steps)
    return f"{after[0] - before[0]:+} Python allocations, {after[1] - before[1]:+} KiB at the peak"


def report_memory(implementation: str, steps: int) -> None:
    for side in ("stock", "patched"):
        with ProcessPoolExecutor(1, FORK) as fork:
            print(f"{implementation}, {side}: {fork.submit(growth, side, implementation, steps).result()}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=10, help="of four warm steps each (default: %(default)s)")
    parser.add_argument("--memory", type=int, metavar="STEPS", help="measure memory over so many steps, such as 2000")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    gc.freeze()  # or each fork's collector would walk all of torch
    for implementation in ("foreach", "fused"):
        if options.memory:
            report_memory(implementation, options.memory)
        else:
            report(implementation, options.turns)


if __name__ == "__main__":
    main()
