"""Show the versions, and each fix's state with the reason, by area."""

import argparse
import contextlib
import importlib
import json
import os
import sys

import dtensor_fixes
from dtensor_fixes._process import CATALOG
from dtensor_fixes.cli.common import QUIET_VLLM, format_by_area, format_versions, versions
from dtensor_fixes.patching.record import Fix, State, module_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def main(args: argparse.Namespace) -> int:
    found = versions()
    os.environ.update(QUIET_VLLM)
    with contextlib.redirect_stdout(sys.stderr):  # vLLM logs to stdout.
        obstacles = {fix.id: _import_targets(fix, found[fix.library]) for fix in CATALOG}
    rows = [
        {
            "id": status.id,
            "state": status.state.value,
            "reason": (status.state is State.PENDING and obstacles[status.id]) or status.reason,
            "symptom": CATALOG.find(status.id).symptom,
        }
        for status in dtensor_fixes.status()
    ]
    if args.json:
        print(json.dumps({"versions": found, "fixes": rows}, indent=2))
    else:
        cells = {row["id"]: (row["state"], row["reason"]) for row in rows}
        unneeded = [row["id"] for row in rows if row["state"] == State.NOT_NEEDED]
        print(format_versions(found), format_by_area(("FIX", "STATE", "REASON"), cells, unneeded), sep="\n\n")
    return 0


def _import_targets(fix: Fix, version: str | None) -> str | None:
    """Imports what the fix patches, so that it lands as it would in a job. Returns why that cannot be done."""
    if version is None:
        return f"{fix.library} is not installed"
    for patch in fix.patches_for(version):
        try:
            if patch.target.startswith("torch.distributed") and not _has_distributed():
                return "this torch was built without torch.distributed"
            importlib.import_module(module_of(patch.target))
        except dtensor_fixes.PatchError:
            raise
        except Exception as error:
            return f"{module_of(patch.target)} cannot be imported: {error}"
    return None


def _has_distributed() -> bool:
    return importlib.import_module("torch.distributed").is_available()
