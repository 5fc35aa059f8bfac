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
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(REPOSITORY))  # so that it runs in a Python that has nothing installed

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


def release_before(version: str, known: Iterable[str]) -> str | None:
    return max((each for each in known if version_key(each) < version_key(version)), key=version_key, default=None)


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
    previous = release_before(new.version, table)
    if previous is None:
        return "no earlier release to compare with"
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


def record(fix: Fix, installations: list[Installation], check: bool) -> list[str]:
    """Adds the installations to the fix's fingerprints, or only compares them. Returns what is wrong."""
    table = read_table(fix)
    by_file: dict[str, str] = {}  # Empty, so that every target is parsed.
    read = {
        each.version: {target: fingerprint_target(str(each.root), target, by_file) for target in fix.targets}
        for each in installations
        if each.library == fix.library
    }
    if not check:
        write_table(fix, table | read, by_file)
    stale = [
        f"the fingerprints of {version} are out of date" for version in read if read[version] != table.get(version)
    ]
    return inconsistencies(fix, table | read) + (stale if check else [])


def update(fixes: list[Fix], installations: list[Installation], check: bool) -> bool:
    known_before = {fix: set(read_table(fix)) for fix in fixes}
    problems = [f"{fix.id}: {problem}" for fix in fixes for problem in record(fix, installations, check)]
    for new in [] if check else installations:
        meeting_it = [
            fix
            for fix, known in known_before.items()
            if fix.library == new.library and known and new.version not in known
        ]
        passing = passing_on_stock(new, meeting_it)
        for fix in meeting_it:
            verdict = report(fix, read_table(fix), new, installations, fix.id in passing)
            print(f"{new.library} {new.version}: {fix.id}: {verdict}")
    for problem in problems:
        print(problem, file=sys.stderr)
    return not problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--from", dest="folders", nargs="+", type=Path, metavar="ENV", help="the folders to read")
    action.add_argument("--drop", metavar="LIBRARY==VERSION", help="forget a release")
    action.add_argument("--previous", metavar="LIBRARY==VERSION", help="print the known release before this one")
    parser.add_argument("--fix", nargs="+", default=[], metavar="ID", help="only these fixes")
    parser.add_argument("--library", help="only this library's fixes")
    parser.add_argument("--check", action="store_true", help="write nothing; fail if a fingerprint is out of date")
    args = parser.parse_args()
    library, _, version = (args.drop or args.previous or args.library or "").partition("==")
    try:
        fixes = [fix for fix in CATALOG.select(args.fix) if fix.patches and library in ("", fix.library)]
    except ValueError as error:
        parser.error(str(error))
    if not fixes:
        parser.error(f"no fix patches {library or 'anything'}")
    if args.drop:
        if not any(version in read_table(fix) for fix in fixes):
            parser.error(f"{args.drop} has no fingerprints; give the full version, as in torch==2.16.0")
        for fix in fixes:
            write_table(fix, {known: row for known, row in read_table(fix).items() if known != version}, {})
    elif args.previous:
        previous = release_before(version, {known for fix in fixes for known in read_table(fix)})
        print(previous or parser.error(f"no release before {args.previous} has fingerprints"))
    else:
        installations = [each for folder in args.folders for each in find_installations(folder.resolve())]
        if not installations:
            parser.error("none of these folders has a library that a fix patches")
        return int(not update(fixes, installations, args.check))
    return 0


if __name__ == "__main__":
    sys.exit(main())
