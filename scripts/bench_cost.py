"""What the package costs a job: `python -m scripts.bench_cost [--torchtitan]`."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.titan.launch import launch

# Torch's import varies by more from run to run than the hook adds, so the hook is timed directly.
TIME_IMPORTS = """
import time
start = time.perf_counter()
import dtensor_fixes
seconds = {"package": time.perf_counter() - start}
hook = dtensor_fixes._PATCHER._hook
patch, in_hook = hook._on_import, []

def timed_patch():
    start = time.perf_counter()
    patch()
    in_hook.append(time.perf_counter() - start)

hook._on_import = timed_patch
start = time.perf_counter()
import torch
seconds["in torch"] = sum(in_hook)
import torch.distributed.tensor
seconds["added"] = sum(in_hook)
seconds["stock"] = time.perf_counter() - start - sum(in_hook)
import json
print(json.dumps(seconds))
"""


def report_imports(runs: int = 11) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, "-c", TIME_IMPORTS]
    samples = [json.loads(subprocess.check_output(command, env=environment)) for _ in range(runs + 1)][1:]
    ms = {name: 1000 * statistics.median(sample[name] for sample in samples) for name in samples[0]}
    print(f"import dtensor_fixes: {ms['package']:.1f} ms")
    print(
        f"added to import torch.distributed.tensor: {ms['added']:.1f} ms, of which {ms['in torch']:.1f} ms in import "
        f"torch; {1 + ms['added'] / ms['stock']:.3f}x stock's {ms['stock']:.0f} ms"
    )


def report_training_steps() -> None:
    with tempfile.TemporaryDirectory() as folder:
        seconds = launch(Path(folder), "step_seconds", patched=True)["step_seconds"]
    stock, patched = (statistics.median(seconds[side]) for side in ("stock", "patched"))
    print(f"torchtitan step: {patched / stock:.3f}x stock's {1000 * stock:.0f} ms ({len(seconds['stock'])} steps each)")


def report_audited_steps() -> None:
    with tempfile.TemporaryDirectory() as folder:
        seconds = launch(Path(folder), "audit_seconds", patched=True)["audit_seconds"]
    plain, first, later = (statistics.median(seconds[kind]) for kind in ("plain", "first", "later"))
    print(f"audited torchtitan step: first {first / plain:.2f}x, later {later / plain:.2f}x {1000 * plain:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torchtitan", action="store_true", help="time training steps too; needs torchtitan")
    with_torchtitan = parser.parse_args().torchtitan
    report_imports()
    if with_torchtitan:
        report_training_steps()
        report_audited_steps()


if __name__ == "__main__":
    main()
