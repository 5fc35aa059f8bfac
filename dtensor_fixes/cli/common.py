"""What the subcommands share."""

import platform
from collections.abc import Sequence

import dtensor_fixes
from dtensor_fixes._process import CATALOG
from dtensor_fixes.patching.recognition import installed_version
from dtensor_fixes.patching.record import Fix

# Importing vLLM must not report usage or look for the machine's address.
QUIET_VLLM = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1"}
# Reproducers fork, which is not safe once a GPU or a pool of threads is in use.
CPU_ONLY = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}


class UsageError(Exception):
    """Bad input. The message names the cause and the way out."""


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
