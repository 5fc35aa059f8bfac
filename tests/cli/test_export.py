import subprocess
from pathlib import Path

import pytest
import torch

from dtensor_fixes._process import CATALOG
from dtensor_fixes.cli import main
from dtensor_fixes.export.verify import verify_kit
from dtensor_fixes.patching.recognition import installed_version
from dtensor_fixes.reproducers.harness import isolated
from tests.programs import run_command

SITE_PACKAGES = Path(torch.__file__).parents[1]
NEEDED = [fix for fix in CATALOG if (version := installed_version(fix.library)) and fix.patches_for(version)]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kits")
    return folder, run_command("export", "--out", folder, "--all").stdout


def test_every_needed_fix_has_a_kit_that_applies_and_stands_alone(exported):
    folder, output = exported
    assert sorted(path.name for path in folder.iterdir()) == [fix.id for fix in NEEDED]
    assert all(f"{fix.id}: skipped, not needed" in output for fix in CATALOG if fix not in NEEDED)
    for fix in NEEDED:
        kit = folder / fix.id
        assert sorted(path.name for path in kit.iterdir()) == ["PR.md", "fix.diff", f"test_{fix.id}.py"]
        assert fix.cause in (kit / "PR.md").read_text()
        for path in kit.iterdir():
            assert not [
                name for name in ("dtensor_fixes", "fx_partition", "meta_overrides") if name in path.read_text()
            ]
        subprocess.run(["patch", "-p1", "--dry-run", "--silent", "-i", kit / "fix.diff"], cwd=SITE_PACKAGES, check=True)


def test_verify_rejects_a_diff_that_repairs_nothing(tmp_path):
    fix = CATALOG.find("mixed-partials")
    test = f"test_{fix.id}.py"
    (tmp_path / test).write_text("def test():\n    assert False\n")
    (tmp_path / "fix.diff").write_text("--- /dev/null\n+++ b/torch/_note.py\n@@ -0,0 +1 @@\n+# nothing\n")
    assert verify_kit(fix, tmp_path).startswith("after the diff, the test failed")
    assert not (SITE_PACKAGES / "torch/_note.py").exists()
    (tmp_path / test).write_text("def test():\n    import dtensor_fixes\n")
    assert "a kit must work without dtensor_fixes" in verify_kit(fix, tmp_path)
    (tmp_path / test).write_text("def test():\n    assert True\n")
    assert verify_kit(fix, tmp_path) == "before the diff, the test must fail, but it passed."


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
