import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from dtensor_fixes._process import CATALOG
from dtensor_fixes.cli import main
from dtensor_fixes.export.kit import installed_workaround
from dtensor_fixes.export.verify import problem_with, run_tests
from dtensor_fixes.patching.recognition import installed_version
from dtensor_fixes.reproducers.harness import isolated
from tests.programs import run, run_command

SITE_PACKAGES = Path(torch.__file__).parents[1]
NEEDED = [fix for fix in CATALOG if (version := installed_version(fix.library)) and fix.patches_for(version)]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kits")
    return folder, run_command("export", "--out", folder, "--all", "--series").stdout


def added_lines(diff):
    return "".join(line for line in diff.splitlines(keepends=True) if line.startswith("+"))


def source_diff(kit):
    return (kit / "fix.diff").read_text().partition("diff --git a/test/")[0]


def test_every_needed_fix_has_a_kit_that_applies_and_stands_alone(exported):
    folder, output = exported
    assert {path.name for path in folder.iterdir()} == {"series", *(fix.id for fix in NEEDED)}
    assert all(f"{fix.id}: skipped, not needed" in output for fix in CATALOG if fix not in NEEDED)
    for fix in NEEDED:
        kit = folder / fix.id
        report = {"ISSUE.md"} if installed_workaround(fix) else set()
        assert {path.name for path in kit.iterdir()} == {"PR.md", "fix.diff", f"test_{fix.id}.py", *report}
        description = (kit / "PR.md").read_text()
        assert fix.cause in description and "fails before the diff" not in description
        assert ("This is a workaround" in description) == bool(report)
        assert all(test in description for test in fix.pinned_by)
        for path in kit.iterdir():
            assert not re.search(r"dtensor_fixes|fx_partition|meta_overrides|__\d+__", path.read_text()), path
        subprocess.run(["patch", "-p1", "--dry-run"], input=source_diff(kit), cwd=SITE_PACKAGES, check=True, text=True)


def test_no_test_has_an_undefined_name(exported):
    tests = [exported[0] / fix.id / f"test_{fix.id}.py" for fix in NEEDED]
    run("-m", "ruff", "check", "--isolated", "--select", "F821,F823", *tests)


def test_git_can_leave_the_test_out_for_an_installed_torch(exported, tmp_path):
    (tmp_path / "torch").mkdir()
    shutil.copy(SITE_PACKAGES / "torch/_meta_registrations.py", tmp_path / "torch")
    subprocess.run(
        ["git", "apply", "--exclude=test/*", exported[0] / "copy-overlap/fix.diff"], cwd=tmp_path, check=True
    )
    assert "has_internal_overlap(self.shape" in (tmp_path / "torch/_meta_registrations.py").read_text()


def test_the_series_applies_in_order_and_leaves_no_name_undefined(exported, tmp_path):
    patches = sorted((exported[0] / "series").iterdir())
    names = [path.stem[len("0001-") :] for path in patches]
    assert names[0] == "shared-code" and sorted(names[1:]) == [fix.id for fix in NEEDED if fix.library == "torch"]
    diffs = "".join(path.read_text() for path in patches)
    assert "/dev/null" not in diffs, "a new file, such as a test, would be left in site-packages"
    assert not re.findall(r"(?:#|\"\"\").*\b2\.(?:9|1\d)\b.*", added_lines(diffs)), "a comment on other releases"

    files = set(re.findall(r"^\+\+\+ b/(.+)$", diffs, flags=re.M))
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(SITE_PACKAGES / file, tmp_path / file)

    def undefined_names():
        command = [
            "-m",
            "ruff",
            "check",
            "--isolated",
            "--select",
            "F821,F823",
            "--output-format",
            "concise",
            "--exit-zero",
        ]
        return set(re.findall(r"^(\S+?):\d+:\d+: (.*)", run(*command, *files, cwd=tmp_path).stdout, flags=re.M))

    before = undefined_names()
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-C", tmp_path]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "stock"], ["am", *patches]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    assert undefined_names() <= before


def test_torch_imports_after_the_series(exported):
    diffs = [path.read_text() for path in sorted((exported[0] / "series").iterdir())]
    files = dict.fromkeys(re.findall(r"^\+\+\+ b/(.+?)(?:/__init__)?\.py$", "".join(diffs), flags=re.M))
    imports = "".join(f"    import {file.replace('/', '.')}\n" for file in files)
    [outcome] = run_tests({"test_imports.py": f"def test():\n{imports}"}, diffs).values()
    assert outcome.verb == "passed", outcome.detail


def test_a_kit_works_where_builtins_are_shadowed_and_where_dynamo_traces_it(exported):
    """This one edits `torch._refs`, which has an `any` of its own, and has a stand-in for `arange`."""
    kit = exported[0] / "unbacked-indexing"
    diff, test = source_diff(kit), (kit / "test_unbacked-indexing.py").read_text()
    [outcome] = run_tests({"test_kit.py": test}, [diff]).values()
    assert outcome.verb == "passed", outcome.detail


def test_a_proven_kit_says_so_and_reports_the_failure_that_it_saw(tmp_path):
    workaround = "unused-output-gradient"
    assert f"{workaround}: verified" in run_command("export", workaround, "--verify", "--out", tmp_path).stdout
    assert "it fails before the diff and passes after it" in (tmp_path / workaround / "PR.md").read_text()
    report = (tmp_path / workaround / "ISSUE.md").read_text()
    assert "RuntimeError" in report.partition("## Actual result")[2] and str(SITE_PACKAGES) not in report


def test_verify_tells_what_a_test_did_on_the_changed_copy():
    tests = {
        "test_diff.py": "def test():\n    import torch._note\n",
        "test_alone.py": "def test():\n    import dtensor_fixes\n",
        "test_skips.py": "import pytest\ndef test():\n    pytest.skip()\n",
    }
    outcomes = run_tests(tests, ["--- /dev/null\n+++ b/torch/_note.py\n@@ -0,0 +1 @@\n+# nothing\n"])
    passed, failed, skipped = outcomes.values()
    assert not (SITE_PACKAGES / "torch/_note.py").exists()
    assert failed.message == "ImportError: a kit must work without dtensor_fixes"
    assert problem_with(failed, passed) is None
    assert problem_with(passed, passed) == "before the diff, the test must fail, but it passed."
    assert problem_with(failed, failed).startswith("after the diff, the test failed")
    assert problem_with(failed, skipped).startswith("after the diff, the test was skipped")


@isolated()
def test_a_folder_with_files_is_written_only_with_force(tmp_path):
    mine = tmp_path / "mixed-partials/PR.md"
    mine.parent.mkdir()
    mine.write_text("my edits")
    command = ["export", "copy-overlap", "mixed-partials", "--out", str(tmp_path)]
    assert main(command) == 2
    assert mine.read_text() == "my edits" and not (tmp_path / "copy-overlap").exists()
    assert main([*command, "--force"]) == 0
    assert mine.read_text().startswith("# Fix")


@isolated()
def test_the_installed_library_is_never_written_to():
    assert main(["export", "copy-overlap", "--out", str(SITE_PACKAGES / "torch/kits")]) == 2
    assert not (SITE_PACKAGES / "torch/kits").exists()


@pytest.mark.parametrize(
    "arguments", [["--out", "x"], ["--all"], ["--all", "copy-overlap", "--out", "x"]], ids=" ".join
)
def test_bad_input(arguments, tmp_path):
    assert run_command("export", *arguments, cwd=tmp_path, status=2).stderr.startswith("dtensor-fixes export: ")
    assert not list(tmp_path.iterdir())
