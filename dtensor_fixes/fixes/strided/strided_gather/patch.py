from collections.abc import Sequence

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor, _are_we_tracing
from torch.distributed._local_tensor import maybe_run_for_local_tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._collective_utils import pad_tensor
from torch.distributed.tensor.placement_types import Shard, _StridedShard

from dtensor_fixes.geometry import Cut, Integer, chunk_of, divides, shard_size, split_into_groups
from dtensor_fixes.patching.effects import note_effect


def gather_strided_shards(
    self: _StridedShard,
    local_tensor: torch.Tensor,
    mesh: DeviceMesh,
    mesh_dim: int,
    current_logical_shape: Sequence[Integer],
) -> torch.Tensor:
    """All-gather the shards on `mesh_dim` and put their rows back in order, as a contiguous tensor."""
    dim, size, num_chunks = self.dim % local_tensor.ndim, current_logical_shape[self.dim], mesh.size(mesh_dim)
    if _are_we_tracing():
        note_effect(
            "strided-gather", "redistribute", f"{self!r} -> Replicate(): the all-gather is traced without offsets"
        )
    padded = _padded_to_longest_shard(local_tensor, dim, size, num_chunks, self.split_factor)
    # Stacking along a new first dimension is the collective's own layout, so it costs no copy.
    stacked = Shard(0)._to_replicate_tensor(padded.unsqueeze(0), mesh, mesh_dim, [num_chunks, *padded.shape])
    if isinstance(stacked, AsyncCollectiveTensor):
        stacked = stacked.wait()
    return _interleave_shards(stacked, dim, size, num_chunks, self.split_factor)


@maybe_run_for_local_tensor
def _padded_to_longest_shard(
    shard: torch.Tensor, dim: int, size: Integer, num_chunks: int, factor: Integer
) -> torch.Tensor:
    if divides(factor * num_chunks, size):
        return shard
    longest = shard_size(size, [Cut(num_chunks, 0, factor)])
    return pad_tensor(shard, dim, longest - shard.size(dim))


@maybe_run_for_local_tensor
def _interleave_shards(
    stacked: torch.Tensor, dim: int, size: Integer, num_chunks: int, factor: Integer
) -> torch.Tensor:
    """The tensor whose `size` indices along `dim` were cut into `stacked[0]`, `stacked[1]` and so on."""
    if divides(factor * num_chunks, size):
        chunks = stacked.unflatten(dim + 1, (factor, size // (factor * num_chunks))).movedim(0, dim + 1)
        shape = [*stacked.shape[1 : dim + 1], size, *stacked.shape[dim + 2 :]]
        return chunks.contiguous().view(shape)
    end_to_end = stacked.movedim(0, dim).flatten(dim, dim + 1)
    positions = _gathered_positions(size, Cut(num_chunks, 0, factor), stacked.device)
    return end_to_end.index_select(dim, positions).contiguous()


def _gathered_positions(size: Integer, first: Cut, device: torch.device) -> torch.Tensor:
    """Where each index is once all shards, padded to the length of the `first`, lie end to end."""
    groups = split_into_groups(size, first.factor)
    longest_chunk = chunk_of(groups.length, first).length
    index = torch.arange(size, device=device)
    group, in_group = index // groups.length, index % groups.length
    chunk_length = torch.where(group < groups.full, longest_chunk, chunk_of(groups.rest, first).length)
    rank = in_group // chunk_length
    held_per_full_group = (groups.length - rank * longest_chunk).clamp(0, longest_chunk)
    return rank * shard_size(size, [first]) + group * held_per_full_group + in_group % chunk_length
