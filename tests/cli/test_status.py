import json

import torch

from dtensor_fixes._process import CATALOG
from tests.programs import run_command


def test_json_has_the_versions_and_each_fix():
    report = json.loads(run_command("status", "--json", DTENSOR_FIXES_DISABLE="Copy_Overlap").stdout)
    assert torch.__version__.startswith(report["versions"]["torch"])
    rows = {row["id"]: row for row in report["fixes"]}
    assert list(rows) == [fix.id for fix in CATALOG]
    assert (rows["copy-overlap"]["state"], rows["copy-overlap"]["reason"]) == (
        "disabled",
        "named in DTENSOR_FIXES_DISABLE",
    )
    assert rows["mixed-partials"]["state"] == "applied"
    assert all("not installed" in row["reason"] for row in rows.values() if row["state"] == "pending")


def test_the_table_is_by_area_and_folds_what_is_not_needed():
    _, table, folded = run_command("status").stdout.split("\n\n")
    listed, area = {}, None
    for line in table.splitlines()[1:]:
        if line.startswith(" "):
            listed[line.split()[0]] = area
        else:
            area = line
    fixes = [fix for fix in CATALOG if fix.library == "torch"]
    unneeded = [fix.id for fix in fixes if not fix.affected.include(torch.__version__)]
    assert all(listed[fix.id] == CATALOG.area_of(fix) for fix in fixes if fix.id not in unneeded)
    label, _, ids = folded.splitlines()[0].partition(": ")
    assert label == "Not needed by the installed release"
    assert set(unneeded) <= set(ids.split(", ")) - listed.keys()
