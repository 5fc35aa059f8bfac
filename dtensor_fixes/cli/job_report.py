"""Turns the journals of a job's processes into the report of `run --report` and `run --audit`."""

import json
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dtensor_fixes.auditing.result import Finding, NotChecked, summarize
from dtensor_fixes.cli.common import UsageError, format_table, versions
from dtensor_fixes.patching.effects import Effect
from dtensor_fixes.patching.log import current_rank
from dtensor_fixes.patching.settings import NONE, ONLY

_MOST_PRINTED = 20


def refuse_unwritable(option: str, path: Path) -> None:
    try:
        if path.exists():
            path.open("a").close()
        if path.is_file() or not path.exists():
            tempfile.TemporaryFile(dir=path.parent).close()  # Other ranks write beside it.
    except OSError as error:
        raise UsageError(
            f"{option} cannot write {str(path)!r}: {error.strerror}; name a file in a writable folder"
        ) from None


class JobReport:
    def __init__(self, folder: Path, is_audited: bool) -> None:
        self._is_audited = is_audited
        self._ranks: set[int] = set()
        self._checked = 0
        # Each record, with the ranks that made it.
        self._effects: dict[Effect, set[int]] = {}
        self._not_checked: dict[NotChecked, set[int]] = {}
        self.findings: dict[Finding, set[int]] = {}
        for journal in sorted(folder.iterdir()):
            self._read(list(_events_in(journal)))

    @property
    def first_rank(self) -> int:
        return min(self._ranks, default=current_rank())

    @property
    def only_line(self) -> str:
        return f"{ONLY}={','.join(sorted({effect.id for effect in self._effects})) or NONE}"

    def write(self, path: Path, job_status: int) -> Path:
        """Rank 0 writes `path`, and a rank that was started apart from it a file beside that."""
        if self.first_rank and not path.is_char_device():
            path = path.with_name(f"{path.stem}.rank{self.first_rank}{path.suffix}")
        document: dict[str, Any] = {"versions": versions(), "ranks": sorted(self._ranks), "job_status": job_status}
        if self._is_audited:
            document.update(checked=self._checked, findings=_rows(self.findings), not_checked=_rows(self._not_checked))
        document.update(effects=_rows(self._effects), only=self.only_line)
        path.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
        return path

    def format(self, paths: Sequence[Path]) -> str:
        """Ranks mostly repeat each other, so those after the first print no more than they must."""
        lines = [f"dtensor-fixes: wrote {' and '.join(map(str, paths))}"]
        if self._is_audited:
            summary = summarize(self._checked, list(self.findings), list(self._not_checked))
            lines.append(summary if self.findings or not self.first_rank else summary.partition("\n")[0])
        if not self._effects:
            lines.append("No fix changed anything.")
        elif not self.first_rank:
            rows = [(effect.id, effect.op, effect.location) for effect in self._effects]
            lines.append(format_table([("FIX", "OP", "LOCATION"), *rows[:_MOST_PRINTED]]))
            if len(rows) > _MOST_PRINTED:
                lines.append(f"and {len(rows) - _MOST_PRINTED} more")
        return "\n".join([*lines, self.only_line])

    def tell_torchrun(self, paths: Sequence[Path], started: float) -> None:
        """When a rank fails, torchrun ends with a report of its own, whose last part is the message in this file."""
        if error_file := os.environ.get("TORCHELASTIC_ERROR_FILE"):
            heading = f"none; the job ran to its end, and the audit has findings, which are in {paths[-1]}"
            text = "\n".join([heading, *map(str, self.findings)])
            # The earliest failure is shown last. Ranks that torchrun ends because of this one must not pass for it.
            message = {"message": text, "extraInfo": {"py_callstack": text, "timestamp": str(int(started))}}
            Path(error_file).write_text(json.dumps({"message": message}), encoding="utf-8")

    def _read(self, events: list[tuple[str, dict[str, Any]]]) -> None:
        ranks = {fields["rank"] for event, fields in events if event == "rank"}
        self._ranks |= ranks
        self._checked = max(self._checked, sum(event in ("Finding", "right") for event, _ in events))
        for event, fields in events:
            if event == "Effect":
                _merge(self._effects, Effect(**fields), 3, ranks)
            elif event == "Finding":
                _merge(self.findings, Finding(**fields), 4, ranks)
            elif event == "NotChecked":
                _merge(self._not_checked, NotChecked(**fields), 3, ranks)


def _events_in(journal: os.PathLike[str]) -> Iterator[Any]:
    with open(journal) as file:
        # A process that was killed may have left half a line.
        yield from (json.loads(line) for line in file if line.endswith("\n"))


def _merge(records: dict[Any, set[int]], record: tuple[Any, ...], key_length: int, ranks: set[int]) -> None:
    """Records whose first fields are equal count as one."""
    known = next((each for each in records if each[:key_length] == record[:key_length]), record)
    records.setdefault(known, set()).update(ranks)


def _rows(records: dict[Any, set[int]]) -> list[dict[str, Any]]:
    """JSON has no infinity."""
    return [
        {name: None if value == math.inf else value for name, value in record._asdict().items()}
        | {"ranks": sorted(ranks)}
        for record, ranks in records.items()
    ]
