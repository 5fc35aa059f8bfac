"""Tied weights are saved as safetensors under both of their names."""

import importlib.util
import tempfile

import torch
import torch.distributed.checkpoint as dcp

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated


@isolated(cpu_only="the copy from a GPU parts tied weights")
def reproduce() -> None:
    if importlib.util.find_spec("safetensors") is None or importlib.util.find_spec("numpy") is None:
        raise NotApplicable("safetensors or numpy is not installed")
    weight = torch.randn(6, 4)
    saved = {"embedding": weight, "head": weight, "flat": weight.view(-1), "untied": weight + 1}
    loaded = {name: torch.zeros_like(tensor) for name, tensor in saved.items()}
    with tempfile.TemporaryDirectory() as folder:
        try:
            writer = dcp.HuggingFaceStorageWriter(folder)
            dcp.save(saved, storage_writer=writer, no_dist=True)
        except dcp.CheckpointException as error:
            raise error.failures[0][0] from None
        dcp.load(loaded, storage_reader=dcp.HuggingFaceStorageReader(folder), no_dist=True)
    for name, tensor in loaded.items():
        assert_same(tensor, saved[name], name)
