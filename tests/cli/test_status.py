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
