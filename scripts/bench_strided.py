"""Times strided-shard geometry and redistribution, stock against patched, in one process on a fake group.

python scripts/bench_strided.py [--rounds N]
"""

import argparse
import contextlib
import ctypes
import platform
import time
import tracemalloc
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.default_planner import create_default_local_save_plan
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard, distribute_tensor, empty
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset
from torch.distributed.tensor.placement_types import _StridedShard
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.distributed.fake_pg import FakeStore

import dtensor_fixes

Work = Callable[[], object]

FSDP_OVER_TP = (_StridedShard(0, split_factor=8), Shard(0))
INTERLEAVED = (_StridedShard(0, split_factor=32),)
SAMPLE_SECONDS = 0.1


def keep_freed_memory() -> None:
    """Stops glibc from returning large blocks to the system, after which page faults would dominate a copy."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(mmap_max, 0)


@contextlib.contextmanager
def fake_mesh(*shape: int) -> Iterator[DeviceMesh]:
    size = torch.Size(shape).numel()
    dist.init_process_group("fake", store=FakeStore(), rank=size - 1, world_size=size)
    try:
        yield init_device_mesh("cpu", shape)
    finally:
        dist.destroy_process_group()


def fastest_call(work: Work) -> float:
    """Seconds of the fastest call after one to warm up. Other load on the machine only ever adds time."""
    work()
    best, deadline = float("inf"), time.perf_counter() + SAMPLE_SECONDS
    while (start := time.perf_counter()) < deadline:
        work()
        best = min(best, time.perf_counter() - start)
    return best


def compare(label: str, work: Work, rounds: int) -> None:
    stock = patched = float("inf")
    for _ in range(rounds):
        with dtensor_fixes.disabled():
            stock = min(stock, fastest_call(work))
        patched = min(patched, fastest_call(work))
    print(f"{label:<52} stock {stock * 1e3:9.4f} ms   patched {patched * 1e3:9.4f} ms   {stock / patched:7.2f}x")


def llama_70b_state(mesh: DeviceMesh) -> dict[str, DTensor]:
    """Parameters without storage, laid out as FSDP over TP lays them out."""
    hidden, kv, mlp, vocabulary = 8192, 1024, 28672, 128256
    rowwise, norm = (Shard(0), Shard(1)), (Shard(0), Replicate())
    layer: list[tuple[tuple[int, ...], tuple[Placement, ...]]] = [
        *(((rows, hidden), FSDP_OVER_TP) for rows in (hidden, kv, kv, mlp, mlp)),
        *(((hidden, columns), rowwise) for columns in (hidden, mlp)),
        *[((hidden,), norm)] * 2,
    ]
    state = {}
    for number, (shape, placements) in enumerate(layer * 80 + [((vocabulary, hidden), FSDP_OVER_TP)] * 2):
        whole = torch.empty(shape, device="meta")
        local = whole.new_empty(compute_local_shape_and_global_offset(shape, mesh, placements)[0])
        state[f"w{number}"] = DTensor.from_local(local, mesh, placements, shape=whole.shape, stride=whole.stride())
    return state


def report_growth(label: str, mesh: DeviceMesh, placements: tuple[Placement, ...], rounds: int) -> None:
    for rows in (10**3, 10**6, 10**9):

        def work(rows: int = rows) -> object:
            return compute_local_shape_and_global_offset((rows, 8192), mesh, placements)

        seconds = min(fastest_call(work) for _ in range(rounds))
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"  patched, {label}, {rows:>13,} rows: {seconds * 1e3:.4f} ms, {peak} bytes at peak")


def bench_offsets(dp: int, rounds: int) -> None:
    # Stock lists the rows that the first mesh dimension leaves, so its time falls as dp grows.
    with fake_mesh(dp, 8) as mesh:
        compare(
            f"Shape and offset, 128,256 rows, dp {dp} x tp 8",
            lambda: compute_local_shape_and_global_offset((128256, 8192), mesh, FSDP_OVER_TP),
            rounds,
        )


def bench_geometry(rounds: int) -> None:
    for dp in (2, 4, 8, 64):
        bench_offsets(dp, rounds)
    with fake_mesh(64, 8) as mesh:
        report_growth("FSDP + TP", mesh, FSDP_OVER_TP, rounds)
        report_growth("Shard    ", mesh, (Shard(0), Replicate()), rounds)
        state = llama_70b_state(mesh)
        compare("Save plan, 70B state, dp 64 x tp 8", lambda: create_default_local_save_plan(state, False), rounds)


def compare_with_floor(shard: DTensor, rounds: int) -> None:
    """Stock against the least that any gather which reorders afterwards must do: the collective and a plain copy."""
    plain = DTensor.from_local(shard.to_local(), shard.device_mesh, [Shard(0)])
    with dtensor_fixes.disabled():
        turns = [
            (fastest_call(shard.full_tensor), fastest_call(lambda: plain.full_tensor().clone())) for _ in range(rounds)
        ]
    stock, floor = map(min, zip(*turns))
    print(f"  floor: stock {stock * 1e3:.4f} ms, all-gather and clone {floor * 1e3:.4f} ms, {stock / floor:.2f}x")


def bench_redistribution(rounds: int) -> None:
    with fake_mesh(8) as mesh:
        full = torch.randn(16384, 256)
        whole = DTensor.from_local(full, mesh, [Replicate()])
        shard = distribute_tensor(full, mesh, INTERLEAVED, src_data_rank=None)
        compare("Replicate to strided, 16,384 x 256", lambda: whole.redistribute(placements=INTERLEAVED), rounds)
        compare("Strided to Replicate, 16,384 x 256", lambda: shard.redistribute(placements=[Replicate()]), rounds)
        compare_with_floor(shard, rounds)

        def count_nodes() -> int:
            def to_strided(tensor: torch.Tensor) -> torch.Tensor:
                return DTensor.from_local(tensor, mesh, [Replicate()]).redistribute(placements=INTERLEAVED).to_local()

            return len(make_fx(to_strided)(full).graph.nodes)

        with dtensor_fixes.disabled():
            stock_nodes = count_nodes()
        print(f"Graph nodes, Replicate to strided: stock {stock_nodes}, patched {count_nodes()}")


def bench_ordinary_ops(rounds: int) -> None:
    with fake_mesh(8) as mesh:
        x = empty(64, 16, device_mesh=mesh, placements=[Shard(0)]).zero_()
        weight = empty(16, 16, device_mesh=mesh, placements=[Replicate()]).zero_()
        compare("Eager add, matmul, view and sum", lambda: ((x + x) @ weight).view(64, 4, 4).sum(1), rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="how often stock and patched take turns")
    rounds = parser.parse_args().rounds
    if torch.__version__ < "2.12":
        parser.error("redistributing interleaved shards needs torch 2.12 or later")
    keep_freed_memory()
    torch.set_num_threads(1)
    print(f"torch {torch.__version__}, one thread")
    bench_geometry(rounds)
    bench_redistribution(rounds)
    bench_ordinary_ops(rounds)


if __name__ == "__main__":
    main()
