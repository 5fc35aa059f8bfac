"""A transposed weight is saved as safetensors."""

import importlib.util
import tempfile

import torch
import torch.distributed.checkpoint as dcp

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated


@isolated()
def reproduce() -> None:
    if importlib.util.find_spec("safetensors") is None or importlib.util.find_spec("numpy") is None:
        raise NotApplicable("safetensors or numpy is not installed")
    saved, loaded = {"weight": torch.randn(4, 6).t()}, {"weight": torch.zeros(6, 4)}
    with tempfile.TemporaryDirectory() as folder:
        try:
            dcp.save(saved, storage_writer=dcp.HuggingFaceStorageWriter(folder), no_dist=True)
        except dcp.CheckpointException as error:
            raise error.failures[0][0] from None
        dcp.load(loaded, storage_reader=dcp.HuggingFaceStorageReader(folder), no_dist=True)
    assert_same(loaded["weight"], saved["weight"], "weight loaded")
