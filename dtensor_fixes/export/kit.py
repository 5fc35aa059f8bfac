"""The files of a pull request, and of the bug report that goes with a workaround."""

from __future__ import annotations

import platform
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dtensor_fixes.export.diff import Editor, diff_between
from dtensor_fixes.export.edits import Hunk
from dtensor_fixes.export.regression_test import RegressionTest, make_test
from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.recognition import installed_version
from dtensor_fixes.patching.record import Fix, module_of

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
    # To the library's source only.
    diff: str
    test: RegressionTest
    # How the test was seen to fail without the diff, once it has also been seen to pass with it.
    proven_failure: str | None = None

    def files(self) -> dict[str, str]:
        """The text of each file, by name."""
        files = {
            DIFF_FILE: self.diff + self.test.diff,
            name_of_test_file(self.fix): self.test.text,
            "PR.md": _description(self),
        }
        if installed_workaround(self.fix):
            files["ISSUE.md"] = _bug_report(self)
        return files


def make_kit(catalog: Catalog, fix: Fix, edits: Mapping[Fix, list[Hunk]]) -> Kit:
    # A fix may require one in another library. No library then takes a helper from the other.
    hunks_by_library: dict[str, list[Hunk]] = {}
    for hunks in edits.values():
        for hunk in hunks:
            hunks_by_library.setdefault(hunk.module.package, []).append(hunk)
    diff = "".join(diff_between({}, Editor(hunks).files_with(hunks)) for hunks in hunks_by_library.values())
    # Hunks of the pipeline have no order of their own.
    own = [hunk.module.name for hunk in edits[fix] if hunk.order] or [module_of(fix.targets[0])]
    edited = max(own, key=own.count)
    return Kit(fix, edits, diff, make_test(fix, catalog.reproducer_module(fix), edited))


def _description(kit: Kit) -> str:
    fix, workaround = kit.fix, installed_workaround(kit.fix)
    required = _bullets(f"{other.symptom.rstrip('.')}. {other.change}" for other in kit.edits if other != fix)
    pinning = _bullets(f"`{test}`" for included in kit.edits for test in included.pinned_by)
    command = f"python {kit.test.path} -k test_{fix.name}" if kit.test.path else f"pytest {name_of_test_file(fix)}"
    paragraphs = [
        f"# Fix: {fix.symptom.rstrip('.')}",
        f"{fix.cause} {_errors(fix)}".rstrip(),
        fix.change,
        workaround and f"This is a workaround. {workaround} `ISSUE.md` reports the fault itself.",
        required and f"It builds on these changes, which are in the diff too:\n\n{required}",
        pinning and f"These tests expect the old behaviour, and still have to be changed:\n\n{pinning}",
        f"Affects {fix.library} {fix.affected}. The diff is against {_version(fix)}.",
        ", ".join(fix.reports) and f"Related: {', '.join(fix.reports)}",
        f"## Test plan\n\n    {command}",
    ]
    if kit.proven_failure is not None:
        paragraphs.append("On a CPU, it fails before the diff and passes after it. No other test was run.")
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _bug_report(kit: Kit) -> str:
    fix, actual = kit.fix, f"{kit.fix.symptom.rstrip('.')}. {_errors(kit.fix)}".rstrip()
    if kit.proven_failure:
        actual += f" The test fails with:\n\n```\n{kit.proven_failure}\n```"
    sections = {
        "Reproducer": f"Save as `{name_of_test_file(fix)}` and run it with `pytest`.\n\n```python\n{kit.test.text}```",
        "Expected result": "The test passes.",
        "Actual result": actual,
        "Cause": fix.cause,
        "Versions": f"{_version(fix)}, Python {platform.python_version()}, {platform.system()} {platform.machine()}, "
        f"CPU. Affected: {fix.library} {fix.affected}.",
    }
    return f"# {fix.symptom.rstrip('.')}\n" + "".join(f"\n## {name}\n\n{body}\n" for name, body in sections.items())


def _errors(fix: Fix) -> str:
    errors = " or ".join(f"`{error}`" for error in fix.errors)
    varying = ", depending on the call and the release" if len(fix.errors) > 1 else ""
    return errors and f"Where that raises, the error has {errors}{varying}."


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in dict.fromkeys(items))


def _version(fix: Fix) -> str:
    return f"{fix.library} {installed_version(fix.library)}"
