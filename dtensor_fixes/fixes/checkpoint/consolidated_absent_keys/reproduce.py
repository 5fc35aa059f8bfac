"""A consolidated file opens although the mapping names a head that the model does not save."""

import importlib.util
import tempfile

import torch
import torch.distributed.checkpoint as dcp

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated


@isolated()
def reproduce() -> None:
    if importlib.util.find_spec("safetensors") is None or importlib.util.find_spec("numpy") is None:
        raise NotApplicable("safetensors or numpy is not installed")
    from safetensors.torch import load_file

    weight = torch.randn(6, 4)
    with tempfile.TemporaryDirectory() as folder:
        mapping = {"embedding": 1, "head": 1}
        writer = dcp.HuggingFaceStorageWriter(folder, mapping, save_distributed=True, enable_consolidation=True)
        dcp.save({"embedding": weight}, storage_writer=writer, no_dist=True)
        loaded = load_file(f"{folder}/model-00001-of-00001.safetensors", device=str(weight.device))
    assert_same(loaded["embedding"], weight, "weight loaded")
