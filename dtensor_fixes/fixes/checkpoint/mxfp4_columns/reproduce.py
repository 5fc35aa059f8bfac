"""Every value of a weight in MXFP4 blocks is loaded."""

import importlib.util
import tempfile

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.quantized_hf_storage import QuantizedHuggingFaceStorageReader

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated


@isolated()
def reproduce() -> None:
    if not hasattr(QuantizedHuggingFaceStorageReader, "_dequantize_tensor_mxfp4"):
        raise NotApplicable("MXFP4 cannot be read before torch 2.10")
    if importlib.util.find_spec("safetensors") is None or importlib.util.find_spec("numpy") is None:
        raise NotApplicable("safetensors or numpy is not installed")
    # Each half of the byte 0x22 stands for 1, and a scale of 128 for a factor of 2.
    blocks = torch.full((2, 3, 2, 16), 0x22, dtype=torch.uint8)
    scales = torch.full((2, 3, 2), 128, dtype=torch.uint8)
    loaded = {"experts_blocks": torch.zeros(2, 3, 64)}
    with tempfile.TemporaryDirectory() as folder:
        writer = dcp.HuggingFaceStorageWriter(folder)
        dcp.save({"experts_blocks": blocks, "experts_scales": scales}, storage_writer=writer, no_dist=True)
        dcp.load(loaded, storage_reader=QuantizedHuggingFaceStorageReader(folder), no_dist=True)
    assert_same(loaded["experts_blocks"], torch.full((2, 3, 64), 2.0), "weight loaded")
