"""A save fails if one of its threads cannot write."""

import tempfile
import threading
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from dtensor_fixes.reproducers.harness import isolated


@isolated()
def reproduce() -> None:
    caller, has_failed = threading.current_thread(), threading.Event()

    class FailingPlanner(dcp.DefaultSavePlanner):
        def resolve_data(self, write_item: Any) -> Any:
            if threading.current_thread() is not caller:
                has_failed.set()
                raise OSError("the data cannot be read")
            has_failed.wait(60)  # Leaves the second file to the other thread.
            return super().resolve_data(write_item)

    with tempfile.TemporaryDirectory() as folder:
        writer = dcp.FileSystemWriter(folder, thread_count=2)
        try:
            dcp.save({"a": torch.ones(4), "b": torch.ones(4)}, storage_writer=writer, planner=FailingPlanner())
        except dcp.CheckpointException as error:
            assert "the data cannot be read" in str(error), error
        else:
            raise AssertionError("silently wrong: a checkpoint that lacks a file was committed")
