"""A run's results: a file of JSON lines, one for the run's settings and then one for each program."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

Record = dict[str, Any]


def read(path: Path) -> tuple[Record, dict[int, Record]]:
    """The settings and the records by program number. A last line that a crash cut short does not count."""
    *lines, _unfinished = path.read_text().split("\n")
    if not lines:
        raise ValueError(f"{path} holds no sweep results.")
    settings, *records = map(json.loads, lines)
    return settings, {record["number"]: record for record in records}


def read_pair(stock_path: Path, patched_path: Path) -> tuple[dict[int, Record], dict[int, Record]]:
    """The records of two runs that differ only in whether the fixes were on."""
    (stock_settings, stock), (patched_settings, patched) = read(stock_path), read(patched_path)
    if {**patched_settings, "stock": True} != stock_settings or patched_settings["stock"]:
        raise ValueError(f"Expected one sweep, stock and then patched, but got {stock_settings}, {patched_settings}.")
    return stock, patched


def resume(path: Path, settings: Record) -> dict[int, Record]:
    """Makes `path` ready for more records of a run with these settings, and returns those that it has."""
    if not path.exists() or not path.stat().st_size:
        append(path, settings)
    found, records = read(path)
    if found != settings:
        raise ValueError(f"{path} holds a run with {found}, not {settings}. Name another file, or delete this one.")
    with path.open("rb+") as file:
        file.truncate(file.read().rindex(b"\n") + 1)
    return records


def append(path: Path, record: Record) -> None:
    with path.open("a") as file:
        file.write(json.dumps(record) + "\n")


def counts(records: dict[int, Record]) -> str:
    found = Counter(record["verdict"] for record in records.values())
    verdicts = ", ".join(f"{found[verdict]} {verdict}" for verdict in ("right", "wrong", "error", "skipped"))
    if found["accepted"]:
        verdicts += f", {found['accepted']} accepted though invalid"
    lost = sum(record["verdict"] == "wrong" and "after_write" in record["program"] for record in records.values())
    return f"{len(records)} programs: {verdicts}; {lost} of the wrong ones write to a tensor"
