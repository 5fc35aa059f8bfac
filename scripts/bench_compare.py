"""What recording and comparing cost, and what a sketch can miss: `python -m scripts.bench_compare [PART...]`."""

import argparse
import math
import os
import resource
import statistics
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

import dtensor_fixes
from dtensor_fixes.comparing.comparison import compare
from dtensor_fixes.comparing.folder import (
    BYTES_PER_ENTRY,
    FORMAT_VERSION,
    SKETCH_SIDE,
    Chunk,
    Entry,
    Header,
    Split,
    Writer,
)
from dtensor_fixes.comparing.indices import uniform
from dtensor_fixes.comparing.runs import Run

# Width, layers and tokens in a step.
MODELS = [(512, 2, 1024), (512, 2, 128), (32, 8, 128)]


def report_steps(folder: Path) -> None:
    for width, layers, tokens in MODELS:
        model = nn.Sequential(*(nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0) for _ in range(layers)))
        optimizer, data = torch.optim.AdamW(model.parameters()), torch.randn(64, tokens // 64, width)
        _step_seconds(model, optimizer, data)
        seconds: dict[str, list[float]] = {"plain": [], "first": [], "recorded": [], "later": []}
        for turn in range(3):
            seconds["plain"] += [_step_seconds(model, optimizer, data) for _ in range(2)]
            with dtensor_fixes.record(folder / f"steps-{width}-{tokens}-{turn}"):
                for kind in ("first", "recorded", "recorded", "later", "later"):
                    seconds[kind].append(_step_seconds(model, optimizer, data))
        plain, first, recorded, later = map(statistics.median, seconds.values())
        print(
            f"width {width}, {layers} layers, {tokens} tokens, {1000 * plain:.0f} ms a step: first "
            f"{first / plain:.2f}x, recorded {recorded / plain:.2f}x, later {later / plain:.2f}x"
        )


def _step_seconds(model: nn.Module, optimizer: torch.optim.Optimizer, data: torch.Tensor) -> float:
    start = time.process_time()
    model(data).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    return time.process_time() - start


def report_memory(folder: Path) -> None:
    """Each in a fork, since the peak of a process cannot be reset."""
    torch.optim.SGD([torch.zeros(1)])  # for its imports
    for shape in [(16384, 16384), (2**28,)]:
        if child := os.fork():
            os.waitpid(child, 0)
            continue
        model = nn.Identity()
        model.weight = nn.Parameter(torch.ones(shape))
        model.weight.grad = torch.ones(shape)
        optimizer = torch.optim.SGD(model.parameters())
        optimizer.step()
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        with dtensor_fixes.record(folder / f"memory-{len(shape)}", same_init=True):
            model(None)
            optimizer.step()
        extra = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
        print(f"1 GiB parameter of shape {shape}, filled and recorded: {extra:.0f} MiB more at the peak", flush=True)
        os._exit(0)


def report_comparison(folder: Path, ranks: int = 1024, tensors: int = 700) -> None:
    """One step of made-up files, of 128 shards with 8 replicas, on both sides."""
    entries = [
        Entry([f"layers.{n}.weight"], [4096, 4096], "float32", None, [0, 0, n], True, True) for n in range(tensors)
    ]
    data = bytearray(BYTES_PER_ENTRY * tensors)
    torch.frombuffer(data, dtype=torch.float32).normal_()
    (folder / "large").mkdir()
    for rank in range(ranks):
        writer = Writer(folder / "large", Header(FORMAT_VERSION, rank, ranks, "", 1, False, torch.__version__))
        writer.append(Chunk(1, "AdamW", "float32", [Split(rank - rank % 128, 128)]), entries, data)
    start = time.process_time()
    result = compare(Run(str(folder / "large")), Run(str(folder / "large")))
    assert result.agrees and len(result.compared[1]) == tensors
    size = ranks * len(data) / 2**30
    print(
        f"two runs of {ranks} ranks and {tensors} tensors: {time.process_time() - start:.1f} s, {size:.1f} GiB a step"
    )


def report_sensitivity(folder: Path, trials: int = 1_000_000) -> None:
    """The worst case is an error of rank one, such as two swapped rows, in a tensor that has rank one too.

    The sketch of the outer product of u and v has the norm |L'u| |R'v|. If u and v have many elements, those are
    norms of normal numbers, which vary more than the weights of a single row do.
    """
    normal = torch.randn(4, trials, SKETCH_SIDE, generator=torch.Generator().manual_seed(0)).norm(dim=2)
    weights = uniform(torch.arange(2 * trials * SKETCH_SIDE), seed=1).view(2, trials, SKETCH_SIDE)
    swapped = (weights[0] - weights[1]).norm(dim=1) * math.sqrt(3 / 2)
    cases = {
        "two swapped rows": swapped * normal[0] / SKETCH_SIDE,
        "an error of rank one": normal[0] * normal[1] / SKETCH_SIDE,
        "the same, in a tensor of rank one": normal[0] * normal[1] / (normal[2] * normal[3]),
    }
    for name, ratios in cases.items():
        low, high = ratios.quantile(torch.tensor([0.01, 0.99])).tolist()
        print(f"{name}: seen as {low:.2f}x to {high:.2f}x in 98% of {trials:,} draws, and at least {ratios.min():.2f}x")


PARTS = {
    "memory": report_memory,
    "steps": report_steps,
    "comparison": report_comparison,
    "sensitivity": report_sensitivity,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    torch.set_num_threads(1)
    for name in parts:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder))  # type: ignore[operator]


if __name__ == "__main__":
    main()
