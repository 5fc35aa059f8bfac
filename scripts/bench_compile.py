"""Compile time of a program without unbacked sizes, as a ratio to stock: `python -m scripts.bench_compile`."""

import argparse
import gc
import statistics
import time

import torch
import torch.nn.functional as F

import dtensor_fixes


def program(x: torch.Tensor, weight: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Mostly ops that have an override."""
    for _ in range(2):
        x = F.group_norm(F.scaled_dot_product_attention(x, x, x) @ weight, 2).roll(1, 1)
        x = x + torch.tensordot(x, weight, 1).softmax(-1)
    logits = x.logsumexp((1, 2))
    return F.cross_entropy(logits, labels) + F.mse_loss(logits, logits.detach().cummax(0).values)


def seconds_to_compile(backend: str, dynamic: bool) -> float:
    torch._dynamo.reset()
    inputs = torch.rand(3, 2, 5, 8), torch.rand(8, 8, requires_grad=True), torch.arange(3)
    gc.collect()
    start = time.process_time()
    torch.compile(program, backend=backend, dynamic=dynamic, fullgraph=True)(*inputs).backward()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="aot_eager")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--dynamic", action="store_true", help="compile with backed symbolic sizes")
    args = parser.parse_args()
    seconds_to_compile(args.backend, args.dynamic)  # pays for the lazy imports
    gc.freeze()
    ratios = []
    for _ in range(args.rounds):
        # Switching the fixes clears torch's caches, so both sides start from the same state.
        with dtensor_fixes.disabled():
            stock = seconds_to_compile(args.backend, args.dynamic)
        ratios.append(seconds_to_compile(args.backend, args.dynamic) / stock)
    low, median, high = statistics.quantiles(ratios)
    print(f"torch {torch.__version__}: {median:.3f}x stock's CPU time (quartiles {low:.3f} to {high:.3f})")


if __name__ == "__main__":
    main()
