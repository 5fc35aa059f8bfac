"""Records the fingerprints of the releases installed in the given folders, and reports what is new in them.

    python scripts/fingerprints.py --from ENV... [--fix ID...] [--check]
    python scripts/fingerprints.py --drop torch==2.16.0

A folder is a virtual environment or holds unpacked wheels. Nothing is imported from it. For a release that had no
fingerprints, each fix is reported as unchanged, changed (with upstream's diff, if the release before it is among
the folders too), or fixed upstream (if the folder has a Python that passes the reproducer on stock).
"""

import argparse
import difflib
import importlib.metadata
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(REPOSITORY))

from dtensor_fixes._process import CATALOG  # noqa: E402
from dtensor_fixes.patching.fingerprint import ABSENT, fingerprint_target  # noqa: E402
from dtensor_fixes.patching.recognition import Known, read_fingerprints, recognize  # noqa: E402
from dtensor_fixes.patching.record import Fix, State, Target  # noqa: E402
from dtensor_fixes.patching.source import find_definition, module_file  # noqa: E402

# For each release, the fingerprint of each target.
Table = dict[str, dict[Target, str]]


class Installation(NamedTuple):
    library: str
    version: str
    root: Path
    python: Path | None


def version_key(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def find_installations(folder: Path) -> list[Installation]:
    root = next(folder.glob("lib/python*/site-packages"), folder)
    python = folder / "bin" / "python"
    libraries = {fix.library for fix in CATALOG}
    return [
        Installation(name, distribution.version.partition("+")[0], root, python if python.exists() else None)
        for distribution in importlib.metadata.distributions(path=[str(root)])
        if (name := distribution.name.lower().replace("_", "-")) in libraries
    ]


def read_table(fix: Fix) -> Table:
    table: Table = {}
    if os.path.exists(CATALOG.fingerprints_path(fix)):
        for target, fingerprints in read_fingerprints(CATALOG, fix)[0].items():
            for fingerprint, versions in fingerprints.items():
                for version in versions:
                    table.setdefault(version, {})[target] = fingerprint
    return table


def to_known(fix: Fix, table: Table) -> Known:
    known: Known = {target: {} for target in fix.targets}
    for version in sorted(table, key=version_key):
        for target in known.keys() & table[version].keys():
            known[target].setdefault(table[version][target], []).append(version)
    return known


def write_table(fix: Fix, table: Table, by_file: dict[str, str]) -> None:
    known = to_known(fix, table)
    if os.path.exists(CATALOG.fingerprints_path(fix)):
        by_file = {**read_fingerprints(CATALOG, fix)[1], **by_file}
    in_use = {fingerprint for fingerprints in known.values() for fingerprint in fingerprints}
    by_file = {digest: fingerprint for digest, fingerprint in sorted(by_file.items()) if fingerprint in in_use}
    text = json.dumps({"targets": known, "by_file": by_file}, indent=2)
    one_line_lists = re.sub(r"\[[^\]]*\]", lambda match: json.dumps(json.loads(match[0])), text)
    Path(CATALOG.fingerprints_path(fix)).write_text(one_line_lists + "\n")


def inconsistencies(fix: Fix, table: Table) -> list[str]:
    """Why the fingerprints would not give each release the patches that the record names for it."""
    problems, known = [], to_known(fix, table)
    for version in sorted(table, key=version_key):
        observed, patches = table[version], fix.patches_for(version)
        if unread := [target for target in fix.targets if target not in observed]:
            problems.append(f"{version} has no fingerprint of {', '.join(unread)}: pass its folder too")
        elif absent := [patch.target for patch in patches if observed[patch.target] == ABSENT]:
            problems.append(f"{version} has no {', '.join(absent)}: narrow the patch's releases")
        elif recognize(fix, known, {t: observed[t] for t in fix.targets}, None).state is State.UNRECOGNIZED:
            problems.append(f"{version} looks like a release that takes other patches: add a witness that differs")
    return problems


def source_of(installation: Installation, target: Target) -> list[str]:
    module, _, qualname = target.partition(":")
    path = module_file(str(installation.root), module)
    text = Path(path).read_text(encoding="utf-8") if path else ""
    definition = find_definition(text, qualname)
    return text[definition.start : definition.end].splitlines(keepends=True) if definition else []


def passing_on_stock(installation: Installation, fixes: list[Fix]) -> set[str]:
    if installation.python is None or not fixes:
        return set()
    command = [str(installation.python), "-m", "dtensor_fixes", "check", "--json", *(fix.id for fix in fixes)]
    output = subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True).stdout
    return {row["id"] for row in json.loads(output)["fixes"] if row["stock"]["outcome"] == "passed"}


def report(fix: Fix, table: Table, new: Installation, others: list[Installation], passes_on_stock: bool) -> str:
    earlier = [version for version in table if version_key(version) < version_key(new.version)]
    if not earlier:
        return "no earlier release to compare with"
    previous = max(earlier, key=version_key)
    if passes_on_stock and fix.affected.include(previous):
        return f"fixed upstream: the reproducer passes on stock, so end the record's releases at {previous}"
    if not fix.affected.include(new.version):
        return f"fixed upstream: only {fix.affected} has the fault"
    changed = [target for target in fix.targets if table[previous].get(target) != table[new.version][target]]
    if not changed:
        return "unchanged"
    lines = [f"changed since {previous}: {', '.join(changed)}\n"]
    for old in [each for each in others if (each.library, each.version) == (new.library, previous)][:1]:
        for target in changed:
            names = f"{previous} {target}", f"{new.version} {target}"
            lines += difflib.unified_diff(source_of(old, target), source_of(new, target), *names)
    return "".join(lines).rstrip()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--from", dest="folders", nargs="+", type=Path, default=[], metavar="ENV")
    parser.add_argument("--fix", nargs="+", default=[], metavar="ID", help="only these fixes")
    parser.add_argument("--drop", metavar="LIBRARY==VERSION", help="forget a release")
    parser.add_argument("--check", action="store_true", help="write nothing; fail if a fingerprint is out of date")
    args = parser.parse_args()
    if not args.folders and not args.drop:
        parser.error("name the folders to read with --from, or a release with --drop")
    fixes = CATALOG.select(args.fix)
    installations = [each for folder in args.folders for each in find_installations(folder.resolve())]
    if args.folders and not installations:
        parser.error("none of these folders has a library that a fix patches")

    before = {fix.id: read_table(fix) for fix in fixes}
    tables = {fix.id: dict(before[fix.id]) for fix in fixes}
    memos: dict[str, dict[str, str]] = {fix.id: {} for fix in fixes}
    for fix in fixes:
        for each in installations:
            if each.library == fix.library:
                found = {target: fingerprint_target(str(each.root), target, memos[fix.id]) for target in fix.targets}
                tables[fix.id][each.version] = found
        if args.drop and args.drop.partition("==")[0] == fix.library:
            tables[fix.id].pop(args.drop.partition("==")[2], None)

    failed = False
    for fix in fixes:
        problems = inconsistencies(fix, tables[fix.id])
        if args.check and tables[fix.id] != before[fix.id]:
            problems.append("the fingerprints are out of date")
        elif not args.check:
            write_table(fix, tables[fix.id], memos[fix.id])
        for problem in problems:
            failed = True
            print(f"{fix.id}: {problem}", file=sys.stderr)

    for new in [] if args.check else installations:
        met = [fix for fix in fixes if fix.library == new.library and before[fix.id]]
        met = [fix for fix in met if new.version not in before[fix.id]]
        passing = passing_on_stock(new, met)
        for fix in met:
            verdict = report(fix, tables[fix.id], new, installations, fix.id in passing)
            print(f"{new.library} {new.version}: {fix.id}: {verdict}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
