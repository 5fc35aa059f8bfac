"""What the subcommands share."""

import itertools
import platform
from collections.abc import Collection, Mapping, Sequence

import dtensor_fixes
from dtensor_fixes._process import CATALOG
from dtensor_fixes.patching.recognition import installed_version
from dtensor_fixes.patching.record import Fix

# Importing vLLM must not report usage or look for the machine's address.
QUIET_VLLM = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1"}
# Reproducers fork, which is not safe once a GPU or a pool of threads is in use.
NO_POOLS = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
CPU_ONLY = {"CUDA_VISIBLE_DEVICES": "", **NO_POOLS}


class UsageError(Exception):
    """Bad input. The message names the cause and the way out."""


class JobFailure(Exception):
    """This rank cannot go on, and must end so that the launcher ends the others."""


def select_fixes(ids: Sequence[str]) -> list[Fix]:
    try:
        return CATALOG.select(ids)
    except ValueError as error:
        raise UsageError(str(error)) from None


def versions() -> dict[str, str | None]:
    """None stands for a library that is not installed."""
    libraries = dict.fromkeys(["torch", *sorted(fix.library for fix in CATALOG)])
    own = {"dtensor-fixes": dtensor_fixes.__version__, "python": platform.python_version()}
    return {**own, **{library: installed_version(library) for library in libraries}}


def format_versions(found: dict[str, str | None]) -> str:
    return ", ".join(f"{name} {version or 'not installed'}" for name, version in found.items())


def format_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def format_by_area(header: Sequence[str], cells: Mapping[str, Sequence[str]], unneeded: Collection[str]) -> str:
    """A row of `cells` for each fix, under its area. The `unneeded` share a line, as do those for absent libraries."""
    fixes = sorted(map(CATALOG.find, cells), key=CATALOG.area_of)
    absent = {library for library in {fix.library for fix in fixes} if installed_version(library) is None}
    folded = {
        "Not needed by the installed release": [fix for fix in fixes if fix.id in unneeded],
        "For libraries that are not installed": [fix for fix in fixes if fix.library in absent],
    }
    listed = [fix for fix in fixes if not any(fix in group for group in folded.values())]
    rows = [header]
    for area, in_area in itertools.groupby(listed, CATALOG.area_of):
        rows.append([area, *[""] * (len(header) - 1)])
        rows += [(f"  {fix.id}", *cells[fix.id]) for fix in in_area]
    lines = [f"{label}: {', '.join(sorted(fix.id for fix in group))}" for label, group in folded.items() if group]
    return "\n\n".join(filter(None, [format_table(rows) if listed else "", "\n".join(lines)]))
