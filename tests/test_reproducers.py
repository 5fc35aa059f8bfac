"""Each reproducer fails on stock exactly where and how its record says, and passes patched."""

import functools
import json
import re

import pytest

from dtensor_fixes._process import CATALOG
from dtensor_fixes.patching.recognition import installed_version
from tests.programs import run_command

ONLY_SAVE_TIME = {"redistribute-plan-hints", "strided-select", *(fix.id for fix in CATALOG.select(["speed"]))}


@functools.cache
def check(library, options):
    ids = [fix.id for fix in CATALOG if fix.library == library]
    result = run_command("check", "--json", "--timeout", "600", *options, *ids, status=None)
    report = json.loads(result.stdout)
    assert result.returncode == (not report["ok"])
    return {row["id"]: row for row in report["fixes"]}


@pytest.mark.parametrize("fix", list(CATALOG), ids=lambda fix: fix.id)
def test_stock_fails_where_recorded_and_patched_passes(fix, check_options):
    version = installed_version(fix.library)
    if version is None:
        pytest.skip(f"{fix.library} is not installed")
    row = check(fix.library, check_options)[fix.id]
    if check_options and row["patched"]["detail"].startswith(("needs a process per rank", "needs a CPU")):
        pytest.skip(row["patched"]["detail"])
    outcomes = row["stock"]["outcome"], row["patched"]["outcome"]
    if fix.affected.include(version):
        assert outcomes == ("failed", "passed"), row
        detail = row["stock"]["detail"]
        assert not re.match("crashed|hung|the reproducer could not start|the checking process", detail)
        # An exception's type comes first, except in the reproducer's own assertions.
        assert not re.match(r"\w+: ", detail) or any(error in detail for error in fix.errors), "users cannot find it"
        assert fix.silent or not detail.startswith("silently wrong"), "the docs do not mark it as silent"
        assert fix.id in row["patched"]["effects"].split() or fix.id in ONLY_SAVE_TIME, "effects() does not list it"
    else:
        assert outcomes in [("passed", "passed"), ("skipped", "skipped")], row
