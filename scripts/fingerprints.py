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
import itertools
import json
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(REPOSITORY))  # so that it runs in a Python that has nothing installed

from dtensor_fixes._process import CATALOG  # noqa: E402
from dtensor_fixes.patching.fingerprint import ABSENT, Observed, observe  # noqa: E402
from dtensor_fixes.patching.recognition import Known, patches_for_source, unmet_needs_in  # noqa: E402
from dtensor_fixes.patching.record import Fix, Target  # noqa: E402
from dtensor_fixes.patching.source import find_function, module_file  # noqa: E402

# For each release, what each target is in it.
Table = dict[str, dict[Target, Observed]]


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


def read_known(library: str) -> Known:
    path = Path(CATALOG.fingerprints_path(library))
    return json.loads(path.read_text()) if path.exists() else {}


def write_known(library: str, known: Known) -> None:
    """In a fixed order, and without the targets that no fix has any more or the sources that no release has."""
    tidy: Known = {}
    for target in sorted({target for fix in CATALOG if fix.library == library for target in fix.targets} & set(known)):
        for source in known[target].values():
            source["releases"] = sorted(set(source["releases"]), key=version_key)
            source["files"] = sorted(set(source["files"]))
        in_use = [(fingerprint, source) for fingerprint, source in known[target].items() if source["releases"]]
        tidy[target] = dict(sorted(in_use, key=lambda pair: version_key(pair[1]["releases"][0])))
    text = json.dumps(tidy, indent=1)
    one_line_sources = re.sub(
        r'\{\n +"signature".*?\n  \}', lambda match: json.dumps(json.loads(match[0])), text, flags=re.S
    )
    Path(CATALOG.fingerprints_path(library)).write_text(one_line_sources + "\n")


def table_of(fix: Fix, known: Known) -> Table:
    table: Table = {}
    for target in fix.targets:
        for fingerprint, source in known.get(target, {}).items():
            for version in source["releases"]:
                table.setdefault(version, {})[target] = Observed(fingerprint, source["signature"])
    return table


def forget(known: Known, version: str, targets: Iterable[Target]) -> None:
    for target in targets:
        for source in known.get(target, {}).values():
            source["releases"] = [release for release in source["releases"] if release != version]


def learn(known: Known, fix: Fix, installation: Installation) -> None:
    forget(known, installation.version, fix.targets)
    for target in fix.targets:
        seen = observe(str(installation.root), target, {})  # Nothing is known, so that every target is parsed.
        sources = known.setdefault(target, {})
        source = sources.setdefault(seen.fingerprint, {"signature": "", "releases": [], "files": []})
        source["signature"] = seen.signature
        source["releases"].append(installation.version)
        source["files"] += filter(None, [seen.file])


def inconsistencies(fix: Fix, known: Known, installations: list[Installation]) -> list[str]:
    """Why the fingerprints would not give each release the patches that the record names for it."""
    problems, table = [], table_of(fix, known)
    for version in sorted(table, key=version_key):
        observed, patches = table[version], fix.patches_for(version)
        if unread := [target for target in fix.targets if target not in observed]:
            problems.append(f"{version} has no fingerprint of {', '.join(unread)}: pass its folder too")
        elif absent := [patch.target for patch in patches if observed[patch.target].fingerprint == ABSENT]:
            problems.append(f"{version} has no {', '.join(absent)}: narrow the patch's releases")
        elif patches_for_source(fix, known, observed) is None:
            problems.append(f"{version} looks like a release that takes other patches: add a landmark that differs")
    for each in installations:
        for patch in fix.patches_for(each.version):
            problems += [f"{each.version}: {unmet}" for unmet in unmet_needs_in(CATALOG, fix, str(each.root), patch)]
    return problems


def source_of(installation: Installation, target: Target) -> list[str]:
    module, _, qualname = target.partition(":")
    path = module_file(str(installation.root), module)
    text = Path(path).read_text(encoding="utf-8") if path else ""
    definition = find_function(text, qualname)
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


def update(library: str, fixes: list[Fix], installations: list[Installation], check: bool) -> list[str]:
    """Adds the installations to the library's fingerprints, or only compares them. Returns what is wrong."""
    known = read_known(library)
    before = {fix: table_of(fix, known) for fix in fixes}
    for fix, installation in itertools.product(fixes, installations):
        learn(known, fix, installation)
    problems = [f"{fix.id}: {problem}" for fix in fixes for problem in inconsistencies(fix, known, installations)]
    if check:
        return problems + [
            f"{fix.id}: the fingerprints of {each.version} are out of date"
            for fix, each in itertools.product(fixes, installations)
            if before[fix].get(each.version) != table_of(fix, known)[each.version]
        ]
    write_known(library, known)
    for new in installations:
        meeting_it = [fix for fix in fixes if before[fix] and new.version not in before[fix]]
        passing = passing_on_stock(new, meeting_it)
        for fix in meeting_it:
            verdict = report(fix, table_of(fix, known), new, installations, fix.id in passing)
            print(f"{library} {new.version}: {fix.id}: {verdict}")
    return problems


def main() -> int | str:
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
    if args.drop or args.previous:
        known = read_known(library)
        versions = {release for fix in fixes for release in table_of(fix, known)}
    if args.drop:
        if version not in versions:
            parser.error(f"{args.drop} has no fingerprints; give the full version, as in torch==2.16.0")
        forget(known, version, {target for fix in fixes for target in fix.targets})
        write_known(library, known)
    elif args.previous:
        previous = release_before(version, versions)
        print(previous or parser.error(f"no release before {args.previous} has fingerprints"))
    else:
        installations = [each for folder in args.folders for each in find_installations(folder.resolve())]
        if not installations:
            parser.error("none of these folders has a library that a fix patches")
        problems = []
        for name in sorted({fix.library for fix in fixes} & {each.library for each in installations}):
            its_fixes = [fix for fix in fixes if fix.library == name]
            problems += update(name, its_fixes, [each for each in installations if each.library == name], args.check)
        return "\n".join(problems) or 0
    return 0


if __name__ == "__main__":
    sys.exit(main())
