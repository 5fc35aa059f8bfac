"""Proves a kit on a scratch copy of the library: its test fails before the diff and passes after it."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from dtensor_fixes.export.kit import DIFF_FILE, name_of_test_file
from dtensor_fixes.patching.own_code import PACKAGES
from dtensor_fixes.patching.record import Fix, module_of
from dtensor_fixes.patching.source import install_root, module_file


def patch_command() -> list[str] | None:
    """The program that a maintainer would apply the diff with."""
    return next((command for command in (["patch", "-p1"], ["git", "apply"]) if shutil.which(command[0])), None)


def verify_kit(fix: Fix, kit: Path) -> str | None:
    """Returns what is wrong with the kit, if anything."""
    diff = (kit / DIFF_FILE).read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        changed = [Path(path) for path in re.findall(r"^\+\+\+ b/(.+)$", diff, flags=re.M)]
        mirror(Path(install_root(module_of(fix.targets[0])) or ""), scratch, changed)
        for package in PACKAGES:
            (scratch / f"{package}.py").write_text(f"raise ImportError('a kit must work without {package}')\n")
        test = Path(shutil.copy(kit / name_of_test_file(fix), scratch))

        outcome, detail = _run_test(test)
        if outcome != "failed":
            return f"before the diff, the test must fail, but it {outcome}. {detail}".rstrip()
        applied = subprocess.run(patch_command() or [], input=diff, cwd=scratch, capture_output=True, text=True)
        if applied.returncode:
            return f"the diff does not apply: {applied.stdout}{applied.stderr}"
        outcome, detail = _run_test(test)
        return None if outcome == "passed" else f"after the diff, the test {outcome}. {detail}"


def mirror(root: Path, scratch: Path, changed: list[Path]) -> None:
    """Copies the files that will change and links all else, since torch is gigabytes.

    Every folder above a changed file is real, so that no write goes through a link into the installed library.
    """
    folders = {folder for path in changed for folder in path.parents if folder != Path()}
    for folder in sorted(folders):
        (scratch / folder).mkdir()
        for entry in (root / folder).iterdir():
            path = folder / entry.name
            if path in changed:
                shutil.copyfile(entry, scratch / path)
            elif path not in folders:
                (scratch / path).symlink_to(entry)


def _bytecode_settings(scratch: Path) -> dict[str, str]:
    """Bytecode must not be written through the links. If none is installed, each rank would compile torch again."""
    if os.path.exists(importlib.util.cache_from_source(module_file(install_root("torch") or "", "torch") or "")):
        return {"PYTHONDONTWRITEBYTECODE": "1"}
    return {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(scratch / "bytecode")}


def _run_test(test: Path) -> tuple[str, str]:
    report = test.with_name("report.xml")
    report.unlink(missing_ok=True)
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(test.parent), os.environ.get("PYTHONPATH")])),
        **_bytecode_settings(test.parent),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": "",
        "TORCHINDUCTOR_CACHE_DIR": tempfile.mkdtemp(dir=test.parent),  # Nothing compiled before the diff is reused.
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--junitxml={report}", test.name]
    try:
        run = subprocess.run(command, cwd=test.parent, env=environment, capture_output=True, text=True, timeout=900)
    except subprocess.TimeoutExpired as error:
        return "hung", f"It was stopped after {error.timeout:g} seconds."
    case = ElementTree.parse(report).find(".//testcase") if report.exists() else None
    if case is None:
        return "did not run", (run.stdout + run.stderr)[-2000:]
    for tag, outcome in {"error": "did not run", "failure": "failed", "skipped": "was skipped"}.items():
        if (problem := case.find(tag)) is not None:
            return outcome, "\n".join((problem.text or "").splitlines()[-25:])
    return "passed", ""
