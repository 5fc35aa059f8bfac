import torch
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, Metadata, MetadataIndex, TensorStorageMetadata

from dtensor_fixes.patching.effects import note_effect


def count_chunks_in_values(metadata: Metadata, fqn: str, tensor_metadata: TensorStorageMetadata) -> None:
    tensor_metadata.chunks = [
        _dequantized_chunk(metadata, fqn, packed, tensor_metadata) for packed in tensor_metadata.chunks
    ]


def _dequantized_chunk(
    metadata: Metadata, fqn: str, chunk: ChunkStorageMetadata, tensor_metadata: TensorStorageMetadata
) -> ChunkStorageMetadata:
    """Sizes of (experts, rows, groups, 16 bytes) become (experts, rows, groups * 32)."""
    if len(chunk.sizes) == len(tensor_metadata.size):
        return chunk
    note_effect("mxfp4-columns", "checkpoint", f"all columns of '{fqn}' are read")
    values_per_group = 2 * chunk.sizes[-1]
    offsets = torch.Size([*chunk.offsets[:-2], chunk.offsets[-2] * values_per_group])
    sizes = torch.Size([*chunk.sizes[:-2], chunk.sizes[-2] * values_per_group])
    # The reader finds a chunk's file by its offsets.
    metadata.storage_data[MetadataIndex(fqn, offsets)] = metadata.storage_data.pop(MetadataIndex(fqn, chunk.offsets))
    return ChunkStorageMetadata(offsets, sizes)
