"""The three files of a pull request."""

from __future__ import annotations

import textwrap

from dtensor_fixes.export.diff import PatchesByFix, make_diff
from dtensor_fixes.export.regression_test import make_test
from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.recognition import installed_version
from dtensor_fixes.patching.record import Fix, OpPatch, Patch, Replace

DIFF_FILE = "fix.diff"


def name_of_test_file(fix: Fix) -> str:
    return f"test_{fix.id}.py"


def make_kit(catalog: Catalog, fix: Fix, needed: PatchesByFix) -> dict[str, str]:
    """The text of each file, by name."""
    diff, removed = make_diff(catalog, fix, needed)
    return {
        DIFF_FILE: diff,
        name_of_test_file(fix): make_test(fix, catalog.reproducer_module(fix)),
        "PR.md": _make_description(fix, needed, removed),
    }


def _describe_edit(patch: Patch) -> str:
    if isinstance(patch, OpPatch):
        ops = ", ".join(f"`{op}`" for op in patch.ops) or "operators in general"
        return f"- Adds `{patch.by.rpartition(':')[2]}` for {ops}"
    return f"- {'Replaces' if isinstance(patch, Replace) else 'Decorates'} `{patch.target.replace(':', '.')}`"


def _make_description(fix: Fix, needed: PatchesByFix, removed: list[str]) -> str:
    errors = " or ".join(f"`{error}`" for error in fix.errors)
    observed = f"Where it raises, the error has {errors}." if errors else ""
    edits = [_describe_edit(patch) for patches in needed.values() for patch in patches]
    edits += [f"- Removes `{name}`, which has no caller left" for name in removed]
    included = [
        f"It builds on another change, included here. {each.cause} {each.change}" for each in needed if each != fix
    ]
    sections = {
        "Symptom": f"{fix.symptom.rstrip('.')}. {observed}".rstrip(),
        "Root cause": fix.cause,
        "The change": "\n\n".join([fix.change, *included, "\n".join(dict.fromkeys(edits))]),
        "Test plan": textwrap.dedent(f"""\
            The test runs on a CPU and needs no launcher. Run it before and after applying `{DIFF_FILE}`:

                patch -p1 < {DIFF_FILE}
                pytest {name_of_test_file(fix)}"""),
        "Affected releases": f"{fix.library} {fix.affected}. The diff is against {installed_version(fix.library)}.",
        "Related reports": "\n".join(f"- {report}" for report in fix.reports) or "None known.",
    }
    return f"# Fix: {fix.symptom.rstrip('.')}\n" + "".join(
        f"\n## {title}\n\n{body}\n" for title, body in sections.items()
    )
