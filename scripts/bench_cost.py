"""What the package costs a job: `python -m scripts.bench_cost [--torchtitan]`."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.ratios import describe_ratio
from scripts.titan.launch import launch

IMPORT_PACKAGE = """
import time
start = time.process_time()
import dtensor_fixes
print(time.process_time() - start)
"""
IMPORT_TORCH = """
import os, time
{package}
start = time.process_time()
import {module}
print(time.process_time() - start, flush=True)
os._exit(0)
"""


def cpu_seconds(*programs: str) -> list[float]:
    """They run at the same time on one core, and so meet the same changes in the machine's speed."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    core = {max(os.sched_getaffinity(0))}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", program],
            env=environment,
            stdout=subprocess.PIPE,
            preexec_fn=lambda: os.sched_setaffinity(0, core),
        )
        for program in programs
    ]
    return [float(process.communicate()[0]) for process in processes]


def report_imports(turns: int) -> None:
    package = statistics.median(cpu_seconds(IMPORT_PACKAGE)[0] for _ in range(11))
    print(f"import dtensor_fixes: {1000 * package:.1f} ms")
    for module in ("torch", "torch.distributed.tensor"):
        programs = [IMPORT_TORCH.format(package=line, module=module) for line in ("", "import dtensor_fixes")]
        pairs = [cpu_seconds(*programs) for _ in range(turns)]
        print(f"import {module}: {describe_ratio(pairs)}")


def report_audited_steps() -> None:
    with tempfile.TemporaryDirectory() as folder:
        seconds = launch(Path(folder), "audit_seconds", patched=True)["audit_seconds"]
    plain, first, later = (statistics.median(seconds[kind]) for kind in ("plain", "first", "later"))
    print(f"audited torchtitan step: first {first / plain:.2f}x, later {later / plain:.2f}x {1000 * plain:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torchtitan", action="store_true", help="time audited steps too; needs torchtitan")
    parser.add_argument("--turns", type=int, default=7, help="of importing torch (default: %(default)s)")
    options = parser.parse_args()
    report_imports(options.turns)
    if options.torchtitan:
        report_audited_steps()


if __name__ == "__main__":
    main()
