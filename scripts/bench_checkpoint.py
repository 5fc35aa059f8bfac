"""Times checkpoints of an interleaved shard as its split factor grows, on one rank of a fake group of two.

python -m scripts.bench_checkpoint [FACTOR...]

Stock torch cannot save such a shard, so each time is also given over that of stock on as many plain tensors as the
shard has chunks. The interleaved dimension is the shorter one, which is the worse case for torch's own steps.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.placement_types import _StridedShard

import dtensor_fixes
from scripts.bench_strided import fake_mesh


def cpu_seconds(step: Callable[..., object], state: dict[str, Any], folder: str) -> float:
    start = time.process_time()
    step(state, checkpoint_id=folder, no_dist=True)
    return time.process_time() - start


def time_steps(state: dict[str, Any], whole: dict[str, Any]) -> list[float]:
    """Saving `state`, loading it back, and loading it from a checkpoint of `whole`."""
    with tempfile.TemporaryDirectory() as own, tempfile.TemporaryDirectory() as other:
        dcp.save(whole, checkpoint_id=other, no_dist=True)
        return [
            cpu_seconds(dcp.save, state, own),
            cpu_seconds(dcp.load, state, own),
            cpu_seconds(dcp.load, state, other),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("factors", nargs="*", type=int, default=[64, 512, 4096], metavar="FACTOR")
    factors = parser.parse_args().factors
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    width = 2 * max(factors) + 1
    print(f"torch {torch.__version__}, rows of {width} bytes; CPU microseconds per chunk, and the ratio to stock")
    print(f"{'factor':>6} {'save':>16} {'load':>16} {'load from whole':>16}")
    with fake_mesh(2) as mesh:
        time_steps({"warm up": torch.ones(1)}, {"warm up": torch.ones(1)})
        for factor in factors:
            local = torch.ones(factor, width, dtype=torch.uint8)
            rows = {str(number): row.clone() for number, row in enumerate(local)}
            with dtensor_fixes.disabled():
                stock = time_steps(rows, rows)
            weight = DTensor.from_local(local, mesh, [_StridedShard(0, split_factor=factor)])
            patched = time_steps({"w": weight}, {"w": local.repeat(2, 1)})
            cells = [f"{ours / factor * 1e6:.0f} ({ours / theirs:.2f}x)" for ours, theirs in zip(patched, stock)]
            print(f"{factor:>6}", *(f"{cell:>16}" for cell in cells))


if __name__ == "__main__":
    main()
