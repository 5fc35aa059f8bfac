"""What users are told about fixes that could not be applied."""

import re

from dtensor_fixes.patching.record import Status
from dtensor_fixes.patching.settings import DISABLE, FORCE

_MOST_LISTED = 3
_WIDTH = 120


def short_report(failures: list[Status]) -> str:
    """A few lines, however many fixes there are, since this lands in the log of a job."""
    lines = [f"{len(failures)} {'fix is' if len(failures) == 1 else 'fixes are'} not in force:"]
    for failure in failures[:_MOST_LISTED]:
        reason = re.sub(r"[\w.]+:(?=\w)", "", failure.reason)  # `status` names the modules.
        line = f"  {failure.id}: {' '.join(reason.split())}"
        lines.append(line if len(line) <= _WIDTH else f"{line[: _WIDTH - 3]}...")
    if len(failures) > _MOST_LISTED:
        lines.append(f"  and {len(failures) - _MOST_LISTED} more, which `dtensor-fixes status` lists")
    lines.append(f"Run `dtensor-fixes check`: it shows which are needed here, and a {FORCE} setting that works.")
    return "\n".join(lines)


def full_report(failures: list[Status]) -> str:
    listed = "; ".join(f"{failure.id} ({failure.reason})" for failure in failures)
    ids = " ".join(failure.id for failure in failures)
    return (
        f"not in force: {listed}. Run `dtensor-fixes check {ids}` to see whether this installation has the fault. "
        f"To go without a fix, name it in {DISABLE}; to apply it regardless, in {FORCE}."
    )
