from collections.abc import Sequence

import torch
import torch.distributed._functional_collectives as funcol
from torch.distributed._functional_collectives import _are_we_tracing
from torch.distributed._local_tensor import maybe_run_for_local_tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._collective_utils import pad_tensor
from torch.distributed.tensor.placement_types import Shard, _StridedShard

from dtensor_fixes.geometry import Integer, is_known, larger
from dtensor_fixes.patching.effects import note_effect


def gather_strided_shards(
    self: _StridedShard,
    local_tensor: torch.Tensor,
    mesh: DeviceMesh,
    mesh_dim: int,
    current_logical_shape: Sequence[Integer],
) -> torch.Tensor:
    """All-gather the shards on `mesh_dim`, and put their rows back in order."""
    dim, size = self.dim % local_tensor.ndim, current_logical_shape[self.dim]
    ranks = mesh.size(mesh_dim)
    if _are_we_tracing():
        note_effect("strided-gather", "redistribute", f"{self!r} -> Replicate(): traced without offsets")
    shard = _pad_to_longest(local_tensor, dim, size, ranks, self.split_factor)[None]
    # A new first dim is the collective's own layout, so stacking costs no copy.
    stacked_shape = [ranks, *shard.shape[1:]]
    stacked = Shard(0)._to_replicate_tensor(shard, mesh, mesh_dim, stacked_shape)
    if isinstance(stacked, funcol.AsyncCollectiveTensor):
        stacked = stacked.wait()
    return _interleave(stacked, dim, size, ranks, self.split_factor)


def _strided_chunks(size: Integer, ranks: int, factor: Integer) -> tuple[Integer, ...]:
    """The length and number of full groups, and rank 0's rows of one and the rest."""
    group = larger((size + factor - 1) // factor, 1)
    chunk, rest_chunk = ((n + ranks - 1) // ranks for n in (group, size % group))
    return group, size // group, chunk, rest_chunk


@maybe_run_for_local_tensor
def _pad_to_longest(shard: torch.Tensor, dim: int, size: Integer, ranks: int, factor: Integer) -> torch.Tensor:
    if is_known(size % (factor * ranks) == 0):
        return shard
    _, groups, chunk, rest_chunk = _strided_chunks(size, ranks, factor)
    return pad_tensor(shard, dim, groups * chunk + rest_chunk - shard.size(dim))


@maybe_run_for_local_tensor
def _interleave(stacked: torch.Tensor, dim: int, size: Integer, ranks: int, factor: Integer) -> torch.Tensor:
    """The tensor whose `size` rows along `dim` were cut into the stacked shards."""
    if is_known(size % (factor * ranks) == 0):
        chunks = stacked.unflatten(dim + 1, (factor, size // (factor * ranks)))
        shape = [*stacked.shape[1 : dim + 1], size, *stacked.shape[dim + 2 :]]
        return chunks.movedim(0, dim + 1).contiguous().view(shape)
    group, groups, chunk, rest_chunk = _strided_chunks(size, ranks, factor)
    row = torch.arange(size, device=stacked.device)
    own_chunk = torch.where(row // group < groups, chunk, rest_chunk)
    rank, in_chunk = row % group // own_chunk, row % group % own_chunk
    in_shard = row // group * (group - rank * chunk).clamp(0, chunk) + in_chunk
    positions = rank * (groups * chunk + rest_chunk) + in_shard
    end_to_end = stacked.movedim(0, dim).flatten(dim, dim + 1)
    return end_to_end.index_select(dim, positions).contiguous()
