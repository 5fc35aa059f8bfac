"""Write fixes as upstream pull requests: a diff, a standalone test and a description each."""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dtensor_fixes import disabled
from dtensor_fixes._process import CATALOG
from dtensor_fixes.cli.common import CPU_ONLY, QUIET_VLLM, UsageError, select_fixes
from dtensor_fixes.export.definitions import ExportError
from dtensor_fixes.export.formatting import has_ruff
from dtensor_fixes.export.kit import Kit, make_kit, name_of_test_file
from dtensor_fixes.export.series import make_series
from dtensor_fixes.export.verify import Outcome, patch_command, problem_with, run_tests
from dtensor_fixes.patching.recognition import Verdict, recognize_installed
from dtensor_fixes.patching.record import Fix, State, module_of
from dtensor_fixes.patching.source import install_root

_SERIES = "series"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="the fixes to export")
    parser.add_argument("--all", action="store_true", help="every fix that the installed releases need")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write each kit to DIR/ID (optional with --verify)")
    parser.add_argument(
        "--series", action="store_true", help="also write torch's fixes to DIR/series, to apply in order"
    )
    parser.add_argument("--verify", action="store_true", help="prove each kit, or the series, on a copy of the library")
    parser.add_argument("--force", action="store_true", help="write into folders that already have files")


def main(args: argparse.Namespace) -> int:
    if bool(args.ids) == args.all:
        raise UsageError("name the fixes to export, or pass --all, but not both")
    if args.out is None and not args.verify:
        raise UsageError("say where to write with --out DIR")
    if args.verify:
        _require_tools()
    if not has_ruff():
        print(
            "ruff is not installed, so the code is not in upstream's format. `pip install ruff` mends that.",
            file=sys.stderr,
        )
    os.environ.update({**QUIET_VLLM, **CPU_ONLY})
    fixes = select_fixes(args.ids)
    with disabled():  # The edits are made from the library's own tables.
        kits, succeeded = _make_kits(fixes)
        in_series = [kit for kit in kits if args.series and kit.fix.library == "torch"]
        series = make_series({fix: edits for kit in in_series for fix, edits in kit.edits.items()})

    if args.out:
        folders = {kit.fix.id: (kit.fix, kit.files()) for kit in kits}
        if series:
            folders[_SERIES] = in_series[0].fix, series
        for name, (fix, _) in folders.items():
            _refuse_folder(fix, args.out / name, args.force)
        for name, (_, files) in folders.items():
            _write(files, args.out / name)
            print(f"{name}: wrote {args.out / name}", flush=True)
    for kit, before, after in _tried(kits, in_series, series) if args.verify else ():
        diff = "series" if kit in in_series else "diff"
        problem = problem_with(before, after)
        verdict = f"NOT verified: {problem}" if problem else f"verified: fails before the {diff}, passes after it"
        print(f"{kit.fix.id}: {verdict}", flush=True)
        succeeded &= problem is None
        if args.out and problem is None and kit not in in_series:
            _write(kit._replace(proven_failure=before.message).files(), args.out / kit.fix.id)
    return int(not succeeded)


def _require_tools() -> None:
    missing = [name for name in ("pytest", "expecttest", "numpy") if importlib.util.find_spec(name) is None]
    if missing:
        raise UsageError(f"--verify runs a test in torch's style, which needs `pip install {' '.join(missing)}`")
    if patch_command() is None:
        raise UsageError("--verify applies the diff with `patch` or `git`; install one of them")


def _make_kits(fixes: list[Fix]) -> tuple[list[Kit], bool]:
    """The kits of the fixes that are needed here, and whether every such fix has one."""
    from dtensor_fixes.export.changes import edits_of  # It imports torch, which the other commands do without.

    kits, succeeded = [], True
    for fix in fixes:
        verdicts = _verdicts_with_requirements(fix)
        if verdicts[fix].state is State.NOT_NEEDED:
            print(f"{fix.id}: skipped, not needed: {verdicts[fix].reason}")
            continue
        try:
            for verdict in verdicts.values():
                if verdict.state is State.UNRECOGNIZED:
                    raise ExportError(verdict.reason)
            with contextlib.redirect_stdout(sys.stderr):  # vLLM logs to stdout.
                needed = {each: verdict.patches for each, verdict in verdicts.items() if verdict.patches}
                kits.append(make_kit(CATALOG, fix, {each: edits_of(CATALOG, each, needed[each]) for each in needed}))
        except (ExportError, ImportError) as error:
            print(f"{fix.id}: cannot be exported: {error}", file=sys.stderr)
            succeeded = False
    return kits, succeeded


def _verdicts_with_requirements(fix: Fix) -> dict[Fix, Verdict]:
    """Each fix comes after those that it requires."""
    verdict, verdicts = recognize_installed(CATALOG, fix), {}
    for required in verdict.requires:
        verdicts.update(_verdicts_with_requirements(CATALOG.find(required)))
    return {**verdicts, fix: verdict}


def _refuse_folder(fix: Fix, folder: Path, force: bool) -> None:
    module = module_of(fix.targets[0])
    library = Path(install_root(module) or "", module.partition(".")[0]).resolve()
    if folder.resolve().is_relative_to(library):
        raise UsageError(f"{folder} is inside the installed {fix.library}; choose another --out")
    if folder.is_dir() and any(folder.iterdir()) and not force:
        raise UsageError(f"{folder} already has files; choose another --out, or pass --force. Nothing was written.")


def _write(files: dict[str, str], folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in folder.iterdir():
            # A patch of an earlier series would be applied with this one.
            if folder.name == _SERIES and re.fullmatch(r"\d{4}-.+\.patch", path.name):
                path.unlink()
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}; choose another --out") from None


def _tried(kits: list[Kit], in_series: list[Kit], series: dict[str, str]) -> Iterator[tuple[Kit, Outcome, Outcome]]:
    """Each kit, with the outcomes of its test before and after its diff, or the series that it is in."""

    def tests_of(group: list[Kit]) -> dict[str, str]:
        return {name_of_test_file(kit.fix): kit.test.text for kit in group}

    trials = [(in_series, list(series.values()))] if series else []
    trials += [([kit], [kit.diff]) for kit in kits if kit not in in_series]
    with ThreadPoolExecutor(max_workers=2) as pool:
        before = pool.submit(run_tests, tests_of(kits))
        afterwards = pool.map(lambda trial: run_tests(tests_of(trial[0]), trial[1]), trials)
        for (group, _), after in zip(trials, afterwards):
            for kit in group:
                yield kit, before.result()[name_of_test_file(kit.fix)], after[name_of_test_file(kit.fix)]
