"""Run each fix's reproducer on stock and patched, and show what each did."""

import argparse
import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from dtensor_fixes._process import CATALOG
from dtensor_fixes.cli.check_setup import DEVICES, Setup, chosen_setup
from dtensor_fixes.cli.common import (
    CPU_ONLY,
    NO_POOLS,
    QUIET_VLLM,
    JobFailure,
    UsageError,
    format_by_area,
    format_versions,
    select_fixes,
    versions,
)
from dtensor_fixes.patching.recognition import installed_version, recognize_installed
from dtensor_fixes.patching.record import Fix, State
from dtensor_fixes.patching.settings import DISABLE, FORCE, ONLY, STRICT, read_settings

# {"outcome": "passed", "failed" or "skipped", "detail": one line}, and if it passed "effects": the ids of fixes
Result = dict[str, str]

# The environment variables of each side.
Sides = dict[str, dict[str, str]]

_SIDES: Sides = {"stock": {DISABLE: "all", STRICT: "0"}, "patched": {}}
_SECONDS_TO_IMPORT_TORCH = 300
_FORKS_ON_A_CPU = Setup()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="the fixes or areas to check (default: all)")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument("--timeout", type=float, default=120, metavar="SECONDS", help="for each run (default: 120)")
    parser.add_argument("--device", choices=DEVICES, help="default: cpu, but under torchrun cuda if there are GPUs")
    parser.add_argument("--threads", action="store_true", help="run ranks as threads of one process, as on one GPU")


def main(args: argparse.Namespace) -> int:
    fixes, found = select_fixes(args.ids), versions()
    if not 0 < args.timeout < 1e6:
        raise UsageError(f"--timeout takes a positive number of seconds, not {args.timeout}")
    if found["torch"] is None:
        raise UsageError("torch is not installed, so there is nothing to check; `pip install torch` first")
    variables = {name: os.environ.get(name) for name in (DISABLE, FORCE, ONLY)}
    request = {**found, **variables, "fixes": [fix.id for fix in fixes], "--timeout": args.timeout}
    with chosen_setup(args.device, args.threads, request) as setup:
        results = _check(fixes, found, args.timeout, setup)
        failed = [fix_id for fix_id, sides in results.items() if sides["patched"]["outcome"] == "failed"]
        force, mended = _prove_forced(failed, args.timeout, setup)
    if setup.rank:
        return 0  # Any other status would have torchrun end rank 0 before it has printed.
    if args.json:
        rows = [{"id": fix_id, **sides} for fix_id, sides in results.items()]
        report = {"versions": found, "device": setup.device, "ranks": setup.ranks}
        print(json.dumps({**report, "fixes": rows, "ok": not failed, "force": force}, indent=2))
    else:
        print(f"{format_versions(found)}\nRun {setup.describe()}.\n\n{_format_results(results)}")
        if failed:
            print(f"\nFailing patched: {', '.join(failed)}. `dtensor-fixes status` shows whether they are applied.")
        if force:
            print(f"Forced onto this source, these pass: {', '.join(mended)}. To use them, set")
            print(f"\n    {FORCE}={','.join(force)}")
    return int(bool(failed))


def _check(
    fixes: list[Fix], found: dict[str, str | None], timeout: float, setup: Setup
) -> dict[str, dict[str, Result]]:
    results = {
        fix.id: {side: {"outcome": "skipped", "detail": f"{fix.library} is not installed"} for side in _SIDES}
        for fix in fixes
    }
    ids = [fix.id for fix in fixes if found[fix.library]]
    _say(setup, f"Checking {len(ids)} of {len(fixes)} fixes on torch {found['torch']}...")
    for count, (fix_id, sides) in enumerate(run_reproducers(ids, timeout, _SIDES, setup), 1):
        results[fix_id] = sides
        outcomes = ", ".join(f"{side} {sides[side]['outcome']}" for side in _SIDES)
        _say(setup, f"[{count}/{len(ids)}] {fix_id}: {outcomes}")
    return results


def _say(setup: Setup, progress: str) -> None:
    if setup.rank == 0:
        print(progress, file=sys.stderr)


def _prove_forced(failed: list[str], timeout: float, setup: Setup) -> tuple[list[str], list[str]]:
    """The ids to force so that fixes with unrecognized source pass, and those fixes. The very setting has been run."""
    forced = read_settings(CATALOG).forced
    unrecognized = {
        fix_id: {
            each.id
            for each in CATALOG.with_requirements([CATALOG.find(fix_id)])
            if recognize_installed(CATALOG, each, force=each.id in forced).state is State.UNRECOGNIZED
        }
        for fix_id in failed
    }
    candidates = [fix_id for fix_id in failed if unrecognized[fix_id]]
    while candidates:
        force = sorted(forced.union(*(unrecognized[fix_id] for fix_id in candidates)))
        _say(setup, f"Trying {', '.join(candidates)} forced...")
        runs = run_reproducers(candidates, timeout, {"forced": {FORCE: ",".join(force), STRICT: "0"}}, setup)
        passing = [fix_id for fix_id, sides in runs if sides["forced"]["outcome"] == "passed"]
        if passing == candidates:
            return force, passing
        candidates = passing
    return [], []


def _format_results(results: dict[str, dict[str, Result]]) -> str:
    cells, unneeded = {}, []
    for fix_id, sides in results.items():
        stock, patched = sides["stock"], sides["patched"]
        if stock == patched and stock["outcome"] == "skipped":
            cells[fix_id] = "skipped", f"skipped: {stock['detail']}"
        else:
            cells[fix_id] = _cell(stock), _cell(patched)
        # A failure is shown whatever the record says.
        if "failed" not in (stock["outcome"], patched["outcome"]) and _is_unneeded(CATALOG.find(fix_id)):
            unneeded.append(fix_id)
    return format_by_area(("FIX", "STOCK", "PATCHED"), cells, unneeded)


def _is_unneeded(fix: Fix) -> bool:
    return installed_version(fix.library) is not None and recognize_installed(CATALOG, fix).state is State.NOT_NEEDED


def _cell(result: Result) -> str:
    text = ": ".join(filter(None, [result["outcome"], result["detail"]]))
    return text if len(text) <= 70 else text[:67] + "..."


def run_reproducers(
    ids: Sequence[str], timeout: float, sides: Sides, setup: Setup = _FORKS_ON_A_CPU
) -> Iterator[tuple[str, dict[str, Result]]]:
    if not ids:
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        workers = {}
        for side, variables in sides.items():
            # In a job's store, each side has keys of its own, and so has each round of forcing, which has fewer ids.
            own_setup = setup._replace(job=setup.job and f"{setup.job}/{side}/{len(ids)}")
            worker = _Worker(variables, ids, timeout, own_setup, folder / f"{side}.log")
            workers[side] = stack.enter_context(contextlib.closing(worker))
        for fix_id in ids:
            yield fix_id, {side: worker.next_result() for side, worker in workers.items()}


class _Worker:
    """A process that imports torch once, stock or patched, and starts fresh processes for each reproducer."""

    def __init__(
        self, variables: dict[str, str], ids: Sequence[str], timeout: float, setup: Setup, log_file: Path
    ) -> None:
        limits = CPU_ONLY if setup.device == "cpu" else NO_POOLS
        environment = {**os.environ, **QUIET_VLLM, **limits, "TMPDIR": str(log_file.parent), **variables}
        self._log, self._timeout, self._setup = log_file, timeout, setup
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._failure: str | None = None
        with self._log.open("w") as log:
            # In a session of its own, so that one signal ends it with every rank that it has started.
            self._process = subprocess.Popen(
                [sys.executable, "-m", "dtensor_fixes.cli.check_worker", str(timeout), json.dumps(setup), *ids],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
        threading.Thread(target=self._read_lines, daemon=True).start()

    def next_result(self) -> Result:
        if self._failure is None:
            try:
                if line := self._lines.get(timeout=self._timeout + _SECONDS_TO_IMPORT_TORCH):
                    return json.loads(line)
                last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
                self._failure = f"the checking process ended early: {textwrap.shorten(last_words, 500)}"
            except queue.Empty:
                self._failure = "the checking process hung"
        if self._setup.job:
            raise JobFailure(f"on rank {self._setup.rank}, {self._failure}")
        return {"outcome": "failed", "detail": self._failure}

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS refuses to signal a zombie.
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _read_lines(self) -> None:
        for line in self._process.stdout or ():
            self._lines.put(line)
        self._lines.put("")
