"""Write fixes as upstream pull requests: a diff, a standalone test and a description each."""

import argparse
import contextlib
import importlib.util
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dtensor_fixes._process import CATALOG
from dtensor_fixes.cli.common import CPU_ONLY, QUIET_VLLM, UsageError, select_fixes
from dtensor_fixes.export.definitions import ExportError
from dtensor_fixes.export.kit import make_kit
from dtensor_fixes.export.verify import patch_command, verify_kit
from dtensor_fixes.patching.recognition import recognize_installed
from dtensor_fixes.patching.record import Fix, State, module_of
from dtensor_fixes.patching.source import install_root


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="the fixes to export")
    parser.add_argument("--all", action="store_true", help="every fix that the installed releases need")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write each kit to DIR/ID (optional with --verify)")
    parser.add_argument("--verify", action="store_true", help="prove each kit on a scratch copy of the library")
    parser.add_argument("--force", action="store_true", help="write into folders that already have files")


def main(args: argparse.Namespace) -> int:
    if bool(args.ids) == args.all:
        raise UsageError("name the fixes to export, or pass --all, but not both")
    if args.out is None and not args.verify:
        raise UsageError("say where to write with --out DIR")
    if args.verify:
        _require_tools()
    os.environ.update({**QUIET_VLLM, **CPU_ONLY})
    kits, succeeded = _make_kits(select_fixes(args.ids))
    with tempfile.TemporaryDirectory() as temporary:
        folders = {fix: (args.out or Path(temporary)) / fix.id for fix in kits}
        for fix, folder in folders.items():
            _refuse_folder(fix, folder, args.force)
        for fix, folder in folders.items():
            _write_kit(kits[fix], folder)
            if args.out:
                print(f"{fix.id}: wrote {folder}", flush=True)
        if args.verify:
            succeeded &= _verify(folders)
    return int(not succeeded)


def _require_tools() -> None:
    missing = [name for name in ("pytest", "expecttest", "numpy") if importlib.util.find_spec(name) is None]
    if missing:
        raise UsageError(f"--verify runs a test in torch's style, which needs `pip install {' '.join(missing)}`")
    if patch_command() is None:
        raise UsageError("--verify applies the diff with `patch` or `git`; install one of them")


def _make_kits(fixes: list[Fix]) -> tuple[dict[Fix, dict[str, str]], bool]:
    """The kits of the fixes that are needed here, and whether every such fix has one."""
    kits, succeeded = {}, True
    for fix in fixes:
        verdicts = {each: recognize_installed(CATALOG, each) for each in CATALOG.with_requirements([fix])}
        if verdicts[fix].state is State.NOT_NEEDED:
            print(f"{fix.id}: skipped, not needed: {verdicts[fix].reason}")
            continue
        try:
            for verdict in verdicts.values():
                if verdict.state is State.UNRECOGNIZED:
                    raise ExportError(verdict.reason)
            needed = {each: verdict.patches for each, verdict in verdicts.items() if verdict.patches}
            with contextlib.redirect_stdout(sys.stderr):  # vLLM logs to stdout.
                kits[fix] = make_kit(CATALOG, fix, needed)
        except (ExportError, ImportError) as error:
            print(f"{fix.id}: cannot be exported: {error}", file=sys.stderr)
            succeeded = False
    return kits, succeeded


def _refuse_folder(fix: Fix, folder: Path, force: bool) -> None:
    module = module_of(fix.targets[0])
    library = Path(install_root(module) or "", module.partition(".")[0]).resolve()
    if folder.resolve().is_relative_to(library):
        raise UsageError(f"{folder} is inside the installed {fix.library}; choose another --out")
    if folder.is_dir() and any(folder.iterdir()) and not force:
        raise UsageError(f"{folder} already has files; choose another --out, or pass --force. Nothing was written.")


def _write_kit(files: dict[str, str], folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}; choose another --out") from None


def _verify(folders: dict[Fix, Path]) -> bool:
    succeeded = True
    with ThreadPoolExecutor(max_workers=2) as pool:
        for fix, problem in zip(folders, pool.map(verify_kit, folders, folders.values())):
            verdict = f"NOT verified: {problem}" if problem else "verified: fails before the diff, passes after it"
            print(f"{fix.id}: {verdict}", flush=True)
            succeeded &= problem is None
    return succeeded
