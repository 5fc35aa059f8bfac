"""Reads a recorded run, and adds up the ranks' sketches to those of the full tensors."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from dtensor_fixes.comparing.folder import (
    ASPECTS,
    BYTES_PER_ENTRY,
    END,
    GRADIENT,
    SKETCH_SIZE,
    UPDATE,
    VALUE,
    WEIGHTED_UPDATE,
    BadRecording,
    Chunk,
    Entry,
    Header,
    Split,
    parse_header,
    rank_files,
)
from dtensor_fixes.comparing.precision import EPSILON, coarsest
from dtensor_fixes.comparing.result import NotCompared

# The sketches of this many parameters are read from all ranks at once: 64 MiB for 1,024 ranks.
_BLOCK = 16


class Sketches(NamedTuple):
    """Of one copy of a full tensor, in one step."""

    value: torch.Tensor
    update: torch.Tensor
    gradient: torch.Tensor
    weighted_update: torch.Tensor
    has_gradient: bool


class Replica(NamedTuple):
    """For each aspect, the copy that is furthest from the first. Copies are named by their first rank."""

    sketches: Sketches
    ranks: dict[int, tuple[int, int]]


class Parameter(NamedTuple):
    entry: Entry
    optimizer: str
    sketches: Sketches
    replica: Replica | None


class _Cohort:
    """The chunks of one step that list the same entries. Most ranks' do, which lets them be added up together."""

    def __init__(self, entries: list[Entry], optimizer: str) -> None:
        self.entries, self.optimizer = entries, optimizer
        self.ranks: list[int] = []
        self._splits: list[list[Split]] = []
        self._data: list[torch.Tensor] = []
        self._block: tuple[int, torch.Tensor] | None = None

    def add(self, rank: int, chunk: Chunk, data: torch.Tensor) -> None:
        self.ranks.append(rank)
        self._splits.append(chunk.splits)
        self._data.append(data)

    def splits(self, position: int) -> list[Split]:
        return [splits[position] for splits in self._splits]

    def sketches(self, row: int) -> torch.Tensor:
        """[ranks, aspects, projections]"""
        start = row - row % _BLOCK
        if self._block is None or self._block[0] != start:
            self._block = start, torch.stack([data[start : start + _BLOCK] for data in self._data])
        return self._block[1][:, row - start]


class _Holding(NamedTuple):
    cohort: _Cohort
    row: int

    @property
    def entry(self) -> Entry:
        return self.cohort.entries[self.row]


class _CannotAdd(Exception):
    """The message is the reason that the user is given."""


class Run:
    def __init__(self, folder: str) -> None:
        self.label, path = folder, Path(folder).expanduser()
        if not path.is_dir():
            raise BadRecording(f"{folder!r} is not a folder; name one that `run --record` has written")
        self.not_compared: list[NotCompared] = []
        # By step, then by name.
        self.steps: dict[int, dict[str, Parameter]] = {}
        self.unreadable: set[str] = set()
        self._headers: list[Header] = []
        self._precisions: set[str] = set()
        self._cohorts: dict[int, dict[bytes, _Cohort]] = defaultdict(dict)
        for file in rank_files(path):
            self._read(file)
        self._headers.sort()
        self._check_ranks()
        for step in sorted(self._cohorts):
            self.steps[step] = self._add_up(step, self._cohorts.pop(step).values())

    @property
    def header(self) -> Header | None:
        return next(iter(self._headers), None)

    @property
    def precision(self) -> str:
        return coarsest(self._precisions)

    def _read(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                header = parse_header(file.readline(), path)
                if header is None:
                    raise ValueError("no header")
                self._headers.append(header)
                numbers = torch.from_file(str(path), size=path.stat().st_size // 4, dtype=torch.float32)
                while (line := file.readline()) != END:
                    chunk, entries_line = Chunk(*json.loads(line)), file.readline()
                    self._take(header.rank, chunk, entries_line, numbers[file.tell() // 4 :])
                    file.seek(BYTES_PER_ENTRY * len(self._cohorts[chunk.step][entries_line].entries), 1)
        except BadRecording:
            raise
        except OSError as error:
            self._note(f"{path} cannot be read: {error.strerror}")
        except (ValueError, TypeError):
            self._note(f"{path} is cut short or damaged")

    def _take(self, rank: int, chunk: Chunk, entries_line: bytes, numbers: torch.Tensor) -> None:
        """`numbers` begin with the chunk's own. Raises ValueError or TypeError if the chunk is not whole."""
        if chunk.precision not in EPSILON or chunk.step < 1:
            raise ValueError("not a chunk")
        cohort = self._cohorts.get(chunk.step, {}).get(entries_line)
        if cohort is None:
            cohort = _Cohort([Entry(*fields) for fields in json.loads(entries_line)], chunk.optimizer)
        count = len(cohort.entries) * len(ASPECTS) * SKETCH_SIZE
        if len(numbers) < count:
            raise ValueError("cut short")
        splits = [Split(*split) for split in chunk.splits]
        cohort.add(rank, chunk._replace(splits=splits), numbers[:count].view(-1, len(ASPECTS), SKETCH_SIZE))
        self._cohorts[chunk.step][entries_line] = cohort
        self._precisions.add(chunk.precision)

    def _check_ranks(self) -> None:
        if not self._cohorts:
            self._note(f"{self.label} holds no optimizer step")
        if self.header is None:
            return
        ranks = {header.rank for header in self._headers}
        if len(ranks) < len(self._headers) or len({header._replace(rank=0) for header in self._headers}) > 1:
            raise BadRecording(f"{self.label!r} holds files of several runs; record again, in an empty folder")
        if missing := set(range(self.header.world_size)) - ranks:
            self._note(f"{self.label} has no file of {_name_ranks(missing)}; is one missing, or on another node?")
        for step, cohorts in sorted(self._cohorts.items()):
            if behind := ranks.difference(*(cohort.ranks for cohort in cohorts.values())):
                self._note(f"{self.label} lacks this step on {_name_ranks(behind)}", step=step)
                ranks -= behind

    def _add_up(self, step: int, cohorts: Iterable[_Cohort]) -> dict[str, Parameter]:
        parameters = {}
        for name, holdings in _holdings_by_name(cohorts):
            if ranks := _ranks_that_skip_the_update(holdings):
                self._note(f"no optimizer has it on {_name_ranks(ranks)} of {self.label}, unlike on others", name, step)
            try:
                parameters[name] = _add_up_parameter(holdings)
            except _CannotAdd as reason:
                if name not in self.unreadable:
                    self._note(f"in {self.label}, {reason}", name, step)
                self.unreadable.add(name)
        return parameters

    def _note(self, reason: str, name: str | None = None, step: int | None = None) -> None:
        self.not_compared.append(NotCompared(step, name, reason))


def _holdings_by_name(cohorts: Iterable[_Cohort]) -> Iterator[tuple[str, list[_Holding]]]:
    by_name = defaultdict(list)
    for cohort in cohorts:
        for row, entry in enumerate(cohort.entries):
            by_name[entry.names[0]].append(_Holding(cohort, row))
    for name, holdings in by_name.items():
        by_stage = defaultdict(list)
        for holding in holdings:
            by_stage[holding.entry.stage].append(holding)
        if len(by_stage) == 1:
            yield name, holdings
            continue
        # Stages that number their layers from 0 use one name for different weights, which are no replicas.
        for stage, of_stage in by_stage.items():
            yield f"{name} (stage {stage})", of_stage


def _ranks_that_skip_the_update(holdings: Sequence[_Holding]) -> set[int]:
    """Those on which the parameter has a gradient and no optimizer, while other ranks optimize it."""
    optimizing: set[int] = set()
    with_gradient: set[int] = set()
    for holding in holdings:
        if holding.entry.is_optimized:
            optimizing.update(holding.cohort.ranks)
        elif holding.entry.has_gradient:
            with_gradient.update(holding.cohort.ranks)
    return with_gradient - optimizing if optimizing else set()


def _add_up_parameter(holdings: Sequence[_Holding]) -> Parameter:
    # An optimizer also notes the rest of its model, and the parameter's own optimizer may have come later.
    holdings = [holding for holding in holdings if holding.entry.is_optimized] or holdings
    entry = holdings[0].entry
    value_splits, gradient_splits = [], []
    with_gradient: set[int] = set()
    for holding in holdings:
        if holding.entry.problem:
            raise _CannotAdd(holding.entry.problem)
        if holding.entry.shape != entry.shape:
            raise _CannotAdd("its shape differs between ranks, and only a DTensor says which part a rank holds")
        value_splits += holding.cohort.splits(holding.entry.value_split)
        splits = holding.cohort.splits(holding.entry.gradient_split)
        gradient_splits += splits
        if holding.entry.has_gradient:
            with_gradient.update(split.first_rank for split in splits)
    sketches = torch.cat([holding.cohort.sketches(holding.row) for holding in holdings]).double()
    value_ranks, of_values = _whole_copies(sketches[:, [VALUE, UPDATE]], value_splits)
    gradient_ranks, of_gradients = _whole_copies(sketches[:, [GRADIENT, WEIGHTED_UPDATE]], gradient_splits)

    first = _sketches([*of_values[0], *of_gradients[0]], gradient_ranks[0] in with_gradient)
    if len(value_ranks) == len(gradient_ranks) == 1:
        return Parameter(entry, holdings[0].cohort.optimizer, first, None)
    by_value, by_update = _furthest(of_values[:, 0]), _furthest(of_values[:, 1])
    by_gradient = _furthest(of_gradients[:, 0])
    if value_ranks == gradient_ranks:
        weighted_update = of_gradients[by_update, 1]
    else:
        weighted_update = torch.full_like(first.value, math.nan)
    parts = [of_values[by_value, 0], of_values[by_update, 1], of_gradients[by_gradient, 0], weighted_update]
    furthest = _sketches(parts, gradient_ranks[by_gradient] in with_gradient)
    ranks = {
        VALUE: (value_ranks[0], value_ranks[by_value]),
        UPDATE: (value_ranks[0], value_ranks[by_update]),
        GRADIENT: (gradient_ranks[0], gradient_ranks[by_gradient]),
    }
    return Parameter(entry, holdings[0].cohort.optimizer, first, Replica(furthest, ranks))


def _sketches(aspects: list[torch.Tensor], has_gradient: bool) -> Sketches:
    """Copied, since as views they would keep the sketches of all ranks alive."""
    value, update, gradient, weighted_update = torch.stack(aspects)
    return Sketches(value, update, gradient, weighted_update, has_gradient)


def _whole_copies(sketches: torch.Tensor, splits: list[Split]) -> tuple[list[int], torch.Tensor]:
    """The first rank of each copy that has all of its parts, and the sums of those parts."""
    copies = {split: position for position, split in enumerate(sorted(set(splits)))}
    positions = torch.tensor([copies[split] for split in splits])
    totals = sketches.new_zeros(len(copies), *sketches.shape[1:]).index_add_(0, positions, sketches)
    counts = positions.bincount().tolist()
    whole = [split for split, position in copies.items() if counts[position] == split.parts]
    if not whole:
        raise _CannotAdd("some of its shards are missing")
    return [split.first_rank for split in whole], totals[[copies[split] for split in whole]]


def _furthest(copies: torch.Tensor) -> int:
    return int((copies - copies[0]).norm(dim=1).nan_to_num(math.inf).argmax())


def _name_ranks(ranks: set[int]) -> str:
    if len(ranks) == 1:
        return f"rank {min(ranks)}"
    more = f" and {len(ranks) - 8} more" if len(ranks) > 8 else ""
    return f"ranks {', '.join(map(str, sorted(ranks)[:8]))}{more}"
