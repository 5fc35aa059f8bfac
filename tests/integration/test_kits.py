"""The kits for libraries other than torch, each proven on the installed library."""

import pytest

from dtensor_fixes._process import CATALOG
from dtensor_fixes.patching.recognition import installed_version
from tests.programs import run_command


@pytest.mark.parametrize("fix", [fix for fix in CATALOG if fix.library != "torch"], ids=lambda fix: fix.id)
def test_the_test_fails_before_the_diff_and_passes_after_it(fix, tmp_path):
    if installed_version(fix.library) is None:
        pytest.skip(f"{fix.library} is not installed")
    result = run_command("export", fix.id, "--verify", "--out", tmp_path)
    assert f"{fix.id}: verified" in result.stdout
