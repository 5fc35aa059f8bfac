from typing import IO

from dtensor_fixes.patching.effects import note_effect


def flush_data(stream: IO[bytes]) -> None:
    stream.flush()


def flush_metadata(metadata_file: IO[bytes]) -> None:
    note_effect("unflushed-checkpoint", "checkpoint", "files are flushed before they are synced")
    metadata_file.flush()
