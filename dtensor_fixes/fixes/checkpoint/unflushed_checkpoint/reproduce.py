"""Every byte of a checkpoint has reached the operating system when its file is synced."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import torch
import torch.distributed.checkpoint as dcp

from dtensor_fixes.reproducers.harness import isolated


@isolated()
def reproduce() -> None:
    synced_sizes, fsync = [], os.fsync

    def watched_fsync(descriptor: int) -> None:
        synced_sizes.append(os.fstat(descriptor).st_size)
        fsync(descriptor)

    with tempfile.TemporaryDirectory() as folder, mock.patch("os.fsync", watched_fsync):
        dcp.save({"weight": torch.ones(4), "epoch": 3}, checkpoint_id=folder, no_dist=True)
        sizes = sorted(path.stat().st_size for path in Path(folder).iterdir())
    assert sorted(synced_sizes) == sizes, f"silently wrong: of files of {sizes} bytes, {synced_sizes} were synced"
