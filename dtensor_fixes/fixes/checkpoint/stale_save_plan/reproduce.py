"""A save that is tried again in another folder writes every entry."""

import tempfile

import torch
import torch.distributed.checkpoint as dcp

from dtensor_fixes.reproducers.harness import isolated


@isolated()
def reproduce() -> None:
    def save(names: str, folder: str) -> None:
        writer = dcp.FileSystemWriter(folder, overwrite=False)
        planner = dcp.DefaultSavePlanner(enable_plan_caching=True)
        dcp.save({name: torch.ones(4) for name in names}, storage_writer=writer, planner=planner, no_dist=True)

    with tempfile.TemporaryDirectory() as taken, tempfile.TemporaryDirectory() as free:
        save("a", taken)
        try:
            save("ab", taken)
        except dcp.CheckpointException:
            save("ab", free)
        saved = sorted(dcp.FileSystemReader(free).read_metadata().state_dict_metadata)
    assert saved == ["a", "b"], f"silently wrong: the checkpoint has only {saved}"
