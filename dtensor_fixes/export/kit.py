"""The files of a pull request, and of the bug report that goes with a workaround."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from typing import NamedTuple

from dtensor_fixes.export.diff import Editor, diff_between
from dtensor_fixes.export.edits import Hunk
from dtensor_fixes.export.regression_test import make_test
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
    diff: str
    removed: list[str]
    test: str
    # How the test was seen to fail without the diff, once it has also been seen to pass with it.
    proven_failure: str | None = None

    def files(self) -> dict[str, str]:
        """The text of each file, by name."""
        files = {DIFF_FILE: self.diff, name_of_test_file(self.fix): self.test, "PR.md": _description(self)}
        return {**files, "ISSUE.md": _bug_report(self)} if installed_workaround(self.fix) else files


def make_kit(catalog: Catalog, fix: Fix, edits: Mapping[Fix, list[Hunk]]) -> Kit:
    """A fix may require one in another library. No library then takes a helper from the other."""
    by_library: dict[str, list[Hunk]] = {}
    for edit in (edit for own in edits.values() for edit in own):
        by_library.setdefault(edit.module.package, []).append(edit)
    files = {module: file for each in by_library.values() for module, file in Editor(each).files_with(each).items()}
    removed = [name for file in files.values() for name in file.removed]
    return Kit(fix, edits, diff_between({}, files), removed, make_test(fix, catalog.reproducer_module(fix)))


def _description(kit: Kit) -> str:
    fix, workaround = kit.fix, installed_workaround(kit.fix)
    summaries = [edit.summary for edit in kit.edits[fix]]
    summaries += [f"Removes `{name}`, which has no caller left" for name in kit.removed]
    included = [f"- {each.symptom.rstrip('.')}. {each.change}" for each in kit.edits if each != fix]
    commands = f"    patch -p1 < {DIFF_FILE}\n    pytest {name_of_test_file(fix)}"
    test_plan = f"The test runs on a CPU and needs no launcher:\n\n{commands}\n\n"
    if kit.proven_failure is None:
        test_plan += "It has not been run against this diff."
    else:
        test_plan += (
            f"With {_version(fix)} on a CPU, it fails before the diff and passes after it. No other test was run."
        )
    sections = {
        "Symptom": _symptom(fix),
        "Root cause": fix.cause,
        "The change": f"{fix.change}\n\n" + "\n".join(f"- {each}" for each in dict.fromkeys(summaries)),
        "This is a workaround": workaround and f"{workaround} `ISSUE.md` reports the fault itself.",
        "Changes that it needs, directly or through one another, included in the diff": "\n".join(included),
        "Test plan": test_plan,
        "Affected releases": f"{fix.library} {fix.affected}. The diff is against {_version(fix)}.",
        "Related reports": "\n".join(f"- {report}" for report in fix.reports) or "None known.",
    }
    return _page(f"Fix: {fix.symptom.rstrip('.')}", sections)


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
    errors = " or ".join(f"`{error}`" for error in fix.errors)
    return f"{fix.symptom.rstrip('.')}." + (f" Where it raises, the error has {errors}." if errors else "")


def _version(fix: Fix) -> str:
    return f"{fix.library} {installed_version(fix.library)}"


def _page(title: str, sections: Mapping[str, str]) -> str:
    return f"# {title}\n" + "".join(f"\n## {heading}\n\n{body}\n" for heading, body in sections.items() if body)
