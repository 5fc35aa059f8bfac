"""Compare two runs that `run --record` has written, and name the first tensor that differs."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dtensor_fixes.cli.common import UsageError, format_table
from dtensor_fixes.comparing.folder import BadRecording
from dtensor_fixes.comparing.result import NotCompared, Result

if TYPE_CHECKING:
    from dtensor_fixes.comparing.runs import Run

_STATUS_IF_INCOMPLETE, _STATUS_IF_DIFFERENT = 2, 3
_MOST_ROWS = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help="the folder of one run, best the one that you trust")
    parser.add_argument("second", metavar="B", help="the folder of the other")
    parser.add_argument("--json", action="store_true", help="print every difference, as JSON")
    parser.add_argument(
        "--tolerance", type=float, metavar="X", help="the relative error to allow (default: by the runs' precision)"
    )


def main(args: argparse.Namespace) -> int:
    if args.tolerance is not None and not 0 <= args.tolerance < math.inf:
        raise UsageError(f"--tolerance is a relative error of 0 or more, such as 0.01, not {args.tolerance}")
    # These import torch, which the other commands must not.
    from dtensor_fixes.comparing.comparison import compare
    from dtensor_fixes.comparing.runs import Run

    try:
        first, second = Run(args.first), Run(args.second)
    except BadRecording as error:
        raise UsageError(str(error)) from None
    result = compare(first, second, args.tolerance)
    print(json.dumps(_document(result, first, second), indent=2) if args.json else _text(result, first, second))
    if result.differences:
        return _STATUS_IF_DIFFERENT
    return 0 if result.agrees else _STATUS_IF_INCOMPLETE


def _document(result: Result, first: Run, second: Run) -> dict[str, Any]:
    from dtensor_fixes.comparing.explanation import explain

    differences = []
    for step, name, kind, error, detail, _, factor in result.differences:
        finite_error = error if math.isfinite(error) else None  # JSON has no infinity.
        differences.append(
            {"step": step, "name": name, "kind": kind, "error": finite_error, "factor": factor, "detail": detail}
        )
    return {
        "agree": result.agrees,
        "cause": explain(result, first, second)[1] if differences else None,
        "differences": differences,
        "not_compared": [entry._asdict() for entry in result.not_compared],
        "steps": list(result.compared),
        "parameters": _parameter_count(result),
        "tolerance": result.tolerance,
        "largest_error": result.largest_error,
    }


def _text(result: Result, first: Run, second: Run) -> str:
    from dtensor_fixes.comparing.explanation import explain

    extent = f"{_count(_parameter_count(result), 'parameter')} over {_count(len(result.compared), 'step')}"
    if result.differences:
        causes, explanation = explain(result, first, second)
        rows = [(str(row.step), row.kind, row.name, f"{row.error:.2g}", row.detail) for row in causes[:_MOST_ROWS]]
        lines = [format_table([("STEP", "KIND", "NAME", "ERROR", "WHAT"), *rows])]
        if len(causes) > _MOST_ROWS:
            lines.append(f"and {len(causes) - _MOST_ROWS} more of that kind in that step")
        lines.append(explanation)
        if len(result.differences) > len(causes):
            lines.append(f"{_count(len(result.differences) - len(causes), 'difference')} after that; see --json.")
    elif result.agrees:
        lines = [f"The runs agree: {extent}. The largest error in a gradient is {result.largest_error:.2g}."]
    elif _parameter_count(result):
        lines = [f"The comparison is incomplete. It found no difference in {extent}."]
    else:
        lines = ["Nothing could be compared."]
    lines += _not_compared_lines(result.not_compared)
    if result.compared:
        lines.append(f"{_describe(first)}; {_describe(second)}; tolerance {result.tolerance:g}")
    return "\n".join(lines)


def _not_compared_lines(entries: Sequence[NotCompared]) -> list[str]:
    by_reason: dict[str, list[NotCompared]] = {}
    for entry in entries:
        by_reason.setdefault(entry.reason, []).append(entry)
    lines = []
    for reason, (first, *others) in by_reason.items():
        subject = ""
        if first.name is not None:
            subject = f"{first.name} and {len(others)} more: " if others else f"{first.name}: "
        elif first.step is not None:
            subject = f"step {first.step} and {len(others)} more: " if others else f"step {first.step}: "
        lines.append(f"not compared: {subject}{reason}")
    return lines


def _describe(run: Run) -> str:
    assert run.header is not None
    return f"{run.label}: {_count(run.header.world_size, 'rank')}, {run.precision}, torch {run.header.torch}"


def _parameter_count(result: Result) -> int:
    return len(set().union(*result.compared.values()))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
