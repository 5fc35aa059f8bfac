import torch
from torch.distributed.checkpoint.filesystem import SerializationFormat

from dtensor_fixes.patching.effects import note_effect


def pack_for_safetensors(tensor: torch.Tensor, serialization_format: SerializationFormat) -> None:
    if serialization_format == SerializationFormat.SAFETENSORS and not tensor.is_contiguous():
        note_effect("transposed-safetensors", "checkpoint", f"strides {tensor.stride()} are made contiguous")
        tensor = tensor.contiguous()
