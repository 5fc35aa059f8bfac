import torch
from torch.distributed._local_tensor import maybe_run_for_local_tensor
from torch.distributed.tensor._collective_utils import pad_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.geometry import Cut, Integer, chunk_of, divides, shard_size, split_into_groups


@maybe_run_for_local_tensor
def select_strided_shard(
    self: _StridedShard,
    tensor: torch.Tensor,
    num_chunks: int,
    index: Integer,
    *,
    with_padding: bool = True,
    contiguous: bool = True,
    clone: bool = True,
) -> torch.Tensor:
    """Shard `index` of `tensor`. It is always a contiguous copy, whatever `contiguous` and `clone` say."""
    dim, size = self.dim % tensor.ndim, tensor.size(self.dim)
    cut = Cut(num_chunks, index, self.split_factor)
    if divides(cut.factor * num_chunks, size):
        chunks = tensor.unflatten(dim, (cut.factor, num_chunks, size // (cut.factor * num_chunks)))
        shard = chunks.narrow(dim + 1, index, 1).clone(memory_format=torch.contiguous_format)
        return shard.flatten(dim, dim + 2)

    shard = tensor.index_select(dim, _indices_of_shard(size, cut, tensor.device)).contiguous()
    if with_padding:
        longest = shard_size(size, [cut._replace(rank=0)])
        shard = pad_tensor(shard, dim, longest - shard.size(dim))
    return shard


def _indices_of_shard(size: Integer, cut: Cut, device: torch.device) -> torch.Tensor:
    groups = split_into_groups(size, cut.factor)
    chunk, last_chunk = chunk_of(groups.length, cut), chunk_of(groups.rest, cut)
    position = torch.arange(shard_size(size, [cut]), device=device)
    length = torch.sym_max(chunk.length, 1)
    in_full_group = position // length * groups.length + position % length + chunk.start
    from_full_groups = groups.full * chunk.length
    in_rest = position + (groups.full * groups.length + last_chunk.start - from_full_groups)
    return torch.where(position < from_full_groups, in_full_group, in_rest)
