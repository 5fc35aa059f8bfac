"""The files of a pull request, and of the bug report that goes with a workaround."""

from __future__ import annotations

import difflib
import platform
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dtensor_fixes.export.diff import Editor, diff_between
from dtensor_fixes.export.edits import Hunk
from dtensor_fixes.export.regression_test import RegressionTest, make_test
from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.recognition import installed_version
from dtensor_fixes.patching.record import Fix

DIFF_FILE = "fix.diff"


def name_of_test_file(fix: Fix) -> str:
    return f"test_{fix.id}.py"


def installed_workaround(fix: Fix) -> str:
    version = installed_version(fix.library)
    return fix.workaround_for(version) if version else fix.workaround


class Kit(NamedTuple):
    fix: Fix
    # Those of the fix, and of the fixes that it requires.
    edits: Mapping[Fix, list[Hunk]]
    # To the library's source and, for torch, to its tests.
    diff: str
    removed: list[str]
    test: str
    # Where the diff puts the test, if it does.
    test_path: str | None
    # How the test was seen to fail without the diff, once it has also been seen to pass with it.
    proven_failure: str | None = None

    def files(self) -> dict[str, str]:
        """The text of each file, by name."""
        files = {DIFF_FILE: self.diff, name_of_test_file(self.fix): self.test, "PR.md": _description(self)}
        if installed_workaround(self.fix):
            files["ISSUE.md"] = _bug_report(self)
        return files


def make_kit(catalog: Catalog, fix: Fix, edits: Mapping[Fix, list[Hunk]]) -> Kit:
    # A fix may require one in another library. No library then takes a helper from the other.
    hunks_by_library: dict[str, list[Hunk]] = {}
    for hunks in edits.values():
        for hunk in hunks:
            hunks_by_library.setdefault(hunk.module.package, []).append(hunk)
    diff, removed = "", []
    for hunks in hunks_by_library.values():
        files = Editor(hunks).files_with(hunks)
        diff += diff_between({}, files)
        for file in files.values():
            removed += file.removed

    test = make_test(fix, catalog.reproducer_module(fix))
    if test.path is not None:
        diff += _diff_adding(test)
    return Kit(fix, edits, diff, removed, test.text, test.path)


def _diff_adding(test: RegressionTest) -> str:
    """A new file needs no context, which is not to be had: wheels ship no tests."""
    header = f"diff --git a/{test.path} b/{test.path}\nnew file mode 100644\n"
    lines = test.text.splitlines(keepends=True)
    return header + "".join(difflib.unified_diff([], lines, "/dev/null", f"b/{test.path}"))


def _description(kit: Kit) -> str:
    fix, workaround = kit.fix, installed_workaround(kit.fix)
    summaries = [hunk.summary for hunk in kit.edits[fix]]
    summaries += [f"Removes `{name}`, which has no caller left" for name in kit.removed]
    required = [f"{other.symptom.rstrip('.')}. {other.change}" for other in kit.edits if other != fix]
    sections = {
        "Symptom": _symptom(fix),
        "Root cause": fix.cause,
        "The change": f"{fix.change}\n\n{_bullets(summaries)}",
        "This is a workaround": workaround and f"{workaround} `ISSUE.md` reports the fault itself.",
        "Changes that it needs, directly or through one another, included in the diff": _bullets(required),
        "Tests that expect the old behaviour": _pinning_tests(kit),
        "Test plan": _test_plan(kit),
        "Affected releases": f"{fix.library} {fix.affected}. The diff is against {_version(fix)}.",
        "Related reports": _bullets(fix.reports) or "None known.",
    }
    return _page(f"Fix: {fix.symptom.rstrip('.')}", sections)


def _pinning_tests(kit: Kit) -> str:
    tests = []
    for fix in kit.edits:
        tests += [f"`{test}`" for test in fix.pinned_by]
    if not tests:
        return ""
    return f"These have to change along with this diff, which does not touch them:\n\n{_bullets(tests)}"


def _test_plan(kit: Kit) -> str:
    commands = f"    patch -p1 < {DIFF_FILE}\n    pytest {kit.test_path or name_of_test_file(kit.fix)}"
    result = "It has not been run against this diff."
    if kit.proven_failure is not None:
        result = (
            f"With {_version(kit.fix)} on a CPU, it fails before the diff and passes after it. No other test was run."
        )
    return f"The test runs on a CPU and needs no launcher:\n\n{commands}\n\n{result}"


def _bug_report(kit: Kit) -> str:
    fix, actual = kit.fix, _symptom(kit.fix)
    if kit.proven_failure:
        actual += f" The test fails with:\n\n```\n{kit.proven_failure}\n```"
    sections = {
        "Reproducer": f"Save as `{name_of_test_file(fix)}` and run it with `pytest`.\n\n```python\n{kit.test}```",
        "Expected result": "The test passes.",
        "Actual result": actual,
        "Cause": fix.cause,
        "Versions": f"{_version(fix)}, Python {platform.python_version()}, {platform.system()} {platform.machine()}, "
        f"CPU. Affected: {fix.library} {fix.affected}.",
    }
    return _page(fix.symptom.rstrip("."), sections)


def _symptom(fix: Fix) -> str:
    text = f"{fix.symptom.rstrip('.')}."
    if fix.errors:
        errors = " or ".join(f"`{error}`" for error in fix.errors)
        text += f" Where it raises, the error has {errors}."
    return text


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in dict.fromkeys(items))


def _version(fix: Fix) -> str:
    return f"{fix.library} {installed_version(fix.library)}"


def _page(title: str, sections: Mapping[str, str]) -> str:
    return f"# {title}\n" + "".join(f"\n## {heading}\n\n{body}\n" for heading, body in sections.items() if body)
