"""The folder of a recorded run: one file for each rank, which is written without torch and read without pickle.

A file is lines of JSON with blocks of numbers between them. Lines are padded so that the numbers are aligned.

    Header
    Chunk, the list of its Entry, then little-endian float32 [entries, ASPECTS, SKETCH_SIZE]    for each `step()`
    END
"""

import json
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dtensor_fixes.patching.log import current_rank

# To be raised with any change to the records below, or to the numbers that a sketch or `same_init` comes to.
FORMAT_VERSION = 1
SKETCH_SIDE = 16
SKETCH_SIZE = SKETCH_SIDE**2
# The parameter before the step, what the step added to it, its gradient, and the product of those two.
ASPECTS = VALUE, UPDATE, GRADIENT, WEIGHTED_UPDATE = range(4)
BYTES_PER_ENTRY = 4 * len(ASPECTS) * SKETCH_SIZE
END = b'"end"  \n'

_WORLD_SIZE_VARIABLES = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")


class BadRecording(ValueError):
    """The message names the cause and the way out."""


class Header(NamedTuple):
    format_version: int
    rank: int
    world_size: int
    # What torchrun calls this job, or "".
    job: str
    steps: int
    same_init: bool
    torch: str


class Split(NamedTuple):
    """The sketches of `parts` ranks, this one among them, add up to one copy of a tensor."""

    # It tells this copy from the others.
    first_rank: int
    parts: int


class Chunk(NamedTuple):
    step: int
    optimizer: str
    # The coarsest format that the forward and backward passes were seen to compute in.
    precision: str
    # They are kept out of the entries, which most ranks then have in common.
    splits: list[Split]


class Entry(NamedTuple):
    names: list[str]
    shape: list[int]
    dtype: str
    stage: int | None
    # Sorts the parameters as the models list them.
    position: list[int]
    # Whether it belongs to the optimizer of this chunk, and not just to the same model.
    is_optimized: bool
    has_gradient: bool
    # Positions in the chunk's `splits`.
    value_split: int = 0
    gradient_split: int = 0
    # Why there is no sketch, if there is none.
    problem: str = ""


class Writer:
    """The file ends in `END` after every chunk, so it is whole however the process ends, and a cut always shows."""

    def __init__(self, folder: Path, header: Header) -> None:
        self._path = folder / f"rank{header.rank}.sketches"
        with self._path.open("xb") as file:
            file.write(_line(header._asdict()) + END)

    def append(self, chunk: Chunk, entries: Sequence[Entry], sketches: bytearray) -> None:
        with self._path.open("r+b") as file:
            file.seek(-len(END), os.SEEK_END)
            file.write(_line(chunk) + _line(entries) + sketches + END)


def rank_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("rank*.sketches"))


def parse_header(line: bytes, path: Path) -> Header | None:
    """None if the line is no header."""
    try:
        fields = json.loads(line)
        version = fields["format_version"]
        if version == FORMAT_VERSION:
            header = Header(**fields)
            return header if header.rank in range(header.world_size) and header.steps > 0 else None
    except (ValueError, TypeError, KeyError):
        return None
    raise BadRecording(
        f"{path} has format {version}, and this release reads format {FORMAT_VERSION}; record and compare both runs "
        "with one release of dtensor-fixes"
    )


def this_process(steps: int, same_init: bool) -> Header:
    version = str(getattr(sys.modules.get("torch"), "__version__", ""))
    job = os.environ.get("TORCHELASTIC_RUN_ID", "")
    return Header(FORMAT_VERSION, current_rank(), _world_size(), job, steps, same_init, version)


def prepare_folder(folder: str | os.PathLike[str]) -> Path:
    """Makes the folder, and returns its absolute path. Raises if it cannot be written or holds another run."""
    path = Path(folder).expanduser().absolute()
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
        is_taken = _holds_another_run(path)
    except OSError as error:
        raise BadRecording(f"cannot record in {str(folder)!r}: {error.strerror}; name a writable folder") from None
    if is_taken:
        raise BadRecording(f"{str(folder)!r} already holds a recorded run; remove it, or name another folder")
    return path


def _holds_another_run(folder: Path) -> bool:
    """A faster rank of this very run may have begun its file already."""
    files, ours = rank_files(folder), this_process(1, False)
    if not files:
        return False
    if ours.world_size == 1 or folder / f"rank{ours.rank}.sketches" in files:
        return True
    with files[0].open("rb") as file:
        theirs = parse_header(file.readline(), files[0])
    return theirs is not None and (theirs.world_size, theirs.job) != (ours.world_size, ours.job)


def _world_size() -> int:
    distributed: Any = sys.modules.get("torch.distributed")
    if hasattr(distributed, "is_initialized") and distributed.is_initialized():
        return distributed.get_world_size()
    for variable in _WORLD_SIZE_VARIABLES:
        if os.environ.get(variable, "").isdecimal():
            return int(os.environ[variable])
    return current_rank() + 1


def _line(record: object) -> bytes:
    text = json.dumps(record, separators=(",", ":")).encode()
    return text + b" " * (-(len(text) + 1) % 4) + b"\n"
