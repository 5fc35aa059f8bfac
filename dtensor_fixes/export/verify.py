"""Runs exported tests on a scratch copy of the library, with or without diffs applied."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from dtensor_fixes.patching.own_code import PACKAGES
from dtensor_fixes.patching.source import install_root, module_file

# A line such as "E   RuntimeError: ...", and up to six more that name no file.
_ERROR = re.compile(r"^(?:E +)?((?:[\w.]*(?:Error|Exception)|Failed)\b.*(?:\n(?!.*\.py\b).*){0,6})", re.M)


class Outcome(NamedTuple):
    # What the test did: "passed", "failed", "was skipped" or "did not run".
    verb: str
    detail: str = ""

    @property
    def message(self) -> str:
        """The last error in `detail`, without the traceback, whose paths are those of this machine."""
        errors = _ERROR.findall(self.detail)
        if not errors:
            return ""
        without_margin = re.sub(r"^E +|^E$", "", errors[-1], flags=re.M)
        return without_margin.partition("To execute this test")[0].strip()


def patch_command() -> list[str] | None:
    """The program that a maintainer would apply the diff with."""
    for command in (["patch", "-p1"], ["git", "apply"]):
        if shutil.which(command[0]):
            return command
    return None


def problem_with(before: Outcome, after: Outcome) -> str | None:
    if before.verb != "failed":
        return f"before the diff, the test must fail, but it {before.verb}. {before.detail}".rstrip()
    return None if after.verb == "passed" else f"after the diff, the test {after.verb}. {after.detail}"


def run_tests(tests: Mapping[str, str], diffs: Sequence[str] = ()) -> dict[str, Outcome]:
    """The outcome of each test, given as file name and text, once `diffs` have been applied one after another."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        for library, changed in _changed_files(diffs).items():
            mirror(Path(install_root(library) or ""), scratch, changed)
        for diff in diffs:
            applied = subprocess.run(
                patch_command() or [], input=diff, cwd=scratch, capture_output=True, encoding="utf-8"
            )
            if applied.returncode:
                problem = f"The diff does not apply: {applied.stdout}{applied.stderr}"
                return dict.fromkeys(tests, Outcome("did not run", problem))
        for package in PACKAGES:
            (scratch / f"{package}.py").write_text(f"raise ImportError('a kit must work without {package}')\n")
        for name, text in tests.items():
            (scratch / name).write_text(text, encoding="utf-8")
        output = _run_in(scratch, list(tests))
        return {name: _outcome_in(scratch / f"{name}.xml", output) for name in tests}


def _changed_files(diffs: Sequence[str]) -> dict[str, list[Path]]:
    changed: dict[str, list[Path]] = {}
    for path in map(Path, re.findall(r"^\+\+\+ b/(.+)$", "".join(diffs), flags=re.M)):
        changed.setdefault(path.parts[0], []).append(path)
    return changed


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


def _run_in(scratch: Path, tests: list[str]) -> str:
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(scratch), os.environ.get("PYTHONPATH")])),
        **_bytecode_settings(scratch),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": "",
        "OMP_NUM_THREADS": "1",  # A pool of threads does not survive a fork.
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    command = [sys.executable, shutil.copy(Path(__file__).with_name("run_tests.py"), scratch), *tests]
    run = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, encoding="utf-8", errors="replace")
    return run.stdout + run.stderr


def _outcome_in(report: Path, output: str) -> Outcome:
    case = ElementTree.parse(report).find(".//testcase") if report.exists() else None
    if case is None:
        return Outcome("did not run", output[-2000:])
    for tag, verb in {"error": "did not run", "failure": "failed", "skipped": "was skipped"}.items():
        if (problem := case.find(tag)) is not None:
            return Outcome(verb, "\n".join((problem.text or "").splitlines()[-40:]))
    return Outcome("passed")
