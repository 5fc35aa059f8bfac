"""The three files of a pull request."""

from __future__ import annotations

import textwrap

from dtensor_fixes.export.definitions import Definition, Import, definitions_behind
from dtensor_fixes.export.diff import Plan, make_diff
from dtensor_fixes.export.writing import format_imports, format_module
from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.recognition import installed_version
from dtensor_fixes.patching.record import Fix, Replace

DIFF_FILE = "fix.diff"


def name_of_test_file(fix: Fix) -> str:
    return f"test_{fix.id}.py"


def make_kit(catalog: Catalog, fix: Fix, plan: Plan) -> dict[str, str]:
    """The text of each file, by name."""
    return {
        DIFF_FILE: make_diff(catalog, fix, plan),
        name_of_test_file(fix): _make_test(fix, definitions_behind(catalog.reproducer_module(fix), ["reproduce"])),
        "PR.md": _make_description(fix, plan),
    }


def _make_test(fix: Fix, definitions: list[Definition]) -> str:
    text = format_module(f"Regression test: {fix.symptom}", definitions, would_cycle=lambda _: False)
    if fix.library != "torch":
        return f"{text}\n\ndef test_{fix.name}() -> None:\n    reproduce()\n"
    owner = "oncall: distributed" if fix.targets[0].startswith("torch.distributed") else "oncall: pt2"
    test_tools = format_imports(
        Import("torch.testing._internal.common_utils", name) for name in ("run_tests", "TestCase")
    )
    imports, separator, body = text.partition("\n\n\n")
    return (
        f'# Owner(s): ["{owner}"]\n{imports}\n{test_tools.rstrip()}{separator}{body}\n\n'
        f"class Test{fix.name.title().replace('_', '')}(TestCase):\n"
        f"    def test_{fix.name}(self) -> None:\n        reproduce()\n\n\n"
        'if __name__ == "__main__":\n    run_tests()\n'
    )


def _make_description(fix: Fix, plan: Plan) -> str:
    observed = f"It ends in `{fix.error}`." if fix.error else "No error is raised."
    edits = [
        f"- {'Replaces' if isinstance(patch, Replace) else 'Decorates'} `{patch.target.replace(':', '.')}`"
        for patches in plan.values()
        for patch in patches
    ]
    included = [
        f"It builds on another change, included here. {each.cause} {each.change}" for each in plan if each != fix
    ]
    sections = {
        "Symptom": f"{fix.symptom.rstrip('.')}. {observed}",
        "Root cause": fix.cause,
        "The change": "\n\n".join([fix.change, *included, "\n".join(dict.fromkeys(edits))]),
        "Test plan": textwrap.dedent(f"""\
            The test runs on a CPU and forks its own ranks, so it needs no launcher.
            It fails without `{DIFF_FILE}` and passes with it:

                patch -p1 < {DIFF_FILE}
                pytest {name_of_test_file(fix)}"""),
        "Affected releases": f"{fix.library} {fix.affected}. The diff is against {installed_version(fix.library)}.",
        "Related reports": "\n".join(f"- {report}" for report in fix.reports) or "None known.",
    }
    return f"# Fix: {fix.symptom.rstrip('.')}\n" + "".join(
        f"\n## {title}\n\n{body}\n" for title, body in sections.items()
    )
