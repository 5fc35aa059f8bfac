"""Treats the installed torch as a nightly: `python -m scripts.forget_release [--at-least SHARE]`.

A copy of the package forgets the fingerprints of this minor release. Every fix that still applies must pass its
reproducer.
"""

import argparse
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from dtensor_fixes._process import CATALOG
from dtensor_fixes.cli.check import run_reproducers
from dtensor_fixes.patching.own_code import PACKAGES
from dtensor_fixes.patching.recognition import read_fingerprints
from dtensor_fixes.patching.record import minor_release

REPOSITORY = Path(__file__).resolve().parents[1]


def copy_without(version: str, folder: Path) -> None:
    for name in (*PACKAGES, "scripts"):
        shutil.copytree(REPOSITORY / name, folder / name)
    known = read_fingerprints(CATALOG.fingerprints_path("torch"))
    releases = {each for sources in known.values() for source in sources.values() for each in source["releases"]}
    for release in releases:
        if minor_release(release) == minor_release(version):
            subprocess.run(
                [sys.executable, "scripts/fingerprints.py", "--drop", f"torch=={release}"], cwd=folder, check=True
            )


def statuses_in(folder: Path) -> dict[str, dict[str, str]]:
    output = subprocess.check_output([sys.executable, "-m", "dtensor_fixes", "status", "--json"], cwd=folder)
    return {row["id"]: row for row in json.loads(output)["fixes"]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--at-least", type=float, default=0, metavar="SHARE", help="of the needed fixes must apply")
    share, version = parser.parse_args().at_least, importlib.metadata.version("torch")
    needed = [fix.id for fix in CATALOG if fix.library == "torch" and fix.affected.include(version)]
    with tempfile.TemporaryDirectory() as name:
        copy_without(version, Path(name))
        statuses = statuses_in(Path(name))
        applied = [fix_id for fix_id in needed if statuses[fix_id]["state"] == "applied"]
        os.chdir(name)  # The reproducers run in a new process, which finds the package in its working directory.
        results = dict(run_reproducers(applied, 600, {"patched": {}}))
        os.chdir(REPOSITORY)
    failing = {fix_id: sides["patched"] for fix_id, sides in results.items() if sides["patched"]["outcome"] != "passed"}
    for fix_id in sorted(set(needed) - set(applied)):
        print(f"{fix_id}: {statuses[fix_id]['state']}: {statuses[fix_id]['reason']}")
    for fix_id, result in failing.items():
        print(f"{fix_id}: applied, but its reproducer {result['outcome']}: {result['detail']}")
    print(f"torch {version} forgotten: {len(applied)} of {len(needed)} needed fixes apply, {len(failing)} fail")
    return int(bool(failing) or len(applied) < share * len(needed))


if __name__ == "__main__":
    sys.exit(main())
