"""What an audit reports."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

_BLIND_SPOTS = (
    "The audit sees only ops on DTensors. It cannot see plain tensors, FSDP's collectives, compiled regions,\n"
    "pipelines or a wrong formula. For those, record this run and one on one device, and use `dtensor-fixes compare`."
)


class Finding(NamedTuple):
    """An op whose result is not that of the same op on the full tensors."""

    op: str
    location: str
    # "value", "shape", "lost-write" or "ranks-disagree"
    kind: str
    # Those of the inputs, then those of the results, such as "[S(0)], [R] -> [P(sum)]".
    placements: str
    # The largest absolute difference; infinite if the two cannot be subtracted.
    error: float
    detail: str
    # A program that needs only torch, and shows the fault on gloo with random data.
    script: str
    # For an op of an optimizer, the name of the parameter that it works on.
    parameter: str | None = None

    def write_script(self, path: str | os.PathLike[str]) -> None:
        with open(path, "w", encoding="utf-8") as file:
            file.write(self.script)

    def __repr__(self) -> str:
        fields = [f"{name}={value!r}" for name, value in self._asdict().items() if name != "script"]
        return f"Finding({', '.join(fields)})"

    def __str__(self) -> str:
        return f"{self.kind}: {self.op} at {self.location}\n    {self.placements}\n    {self.detail}"


class NotChecked(NamedTuple):
    """An op, or a compiled region, of which the audit cannot say whether it is right."""

    op: str
    location: str
    reason: str


# None stands for an op that was checked and is right.
Outcome = Finding | NotChecked | None

listeners: list[Callable[[Outcome], object]] = []


class AuditResult:
    """It fills up as the job runs. An op counts once for each set of placements, shapes and dtypes."""

    def __init__(self) -> None:
        self.checked = 0
        self._findings: dict[Any, Finding] = {}
        self._not_checked: dict[NotChecked, None] = {}

    @property
    def findings(self) -> list[Finding]:
        return list(self._findings.values())

    @property
    def not_checked(self) -> list[NotChecked]:
        return list(self._not_checked)

    def _add(self, outcome: Outcome) -> None:
        if isinstance(outcome, NotChecked):
            self._not_checked[outcome] = None
            return
        self.checked += 1
        if outcome is not None:
            self._findings.setdefault((outcome.op, outcome.location, outcome.kind, outcome.placements), outcome)

    def __str__(self) -> str:
        return summarize(self.checked, self.findings, self.not_checked)

    def __repr__(self) -> str:
        return f"<AuditResult: {str(self).splitlines()[0]}>"


def summarize(checked: int, findings: Sequence[Finding], not_checked: Sequence[NotChecked]) -> str:
    by_reason: dict[str, list[NotChecked]] = {}
    for each in not_checked:
        by_reason.setdefault(each.reason, []).append(each)
    lines = [f"ops checked: {checked}, findings: {len(findings)}, not checked: {len(not_checked)}", *map(str, findings)]
    for reason, (first, *others) in by_reason.items():
        more = f" and {len(others)} more" if others else ""
        lines.append(f"not checked: {first.op} at {first.location}{more}\n    {reason}")
    if not findings:
        lines.append(_BLIND_SPOTS)
    return "\n".join(lines)


class CannotCheck(Exception):
    """The message is the reason that the user is given."""
