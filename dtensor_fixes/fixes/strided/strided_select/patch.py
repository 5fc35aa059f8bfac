import torch
from torch.distributed._local_tensor import maybe_run_for_local_tensor
from torch.distributed.tensor._collective_utils import pad_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.geometry import Integer, is_known, larger, smaller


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
    """Shard `index` of `tensor`, always as a contiguous copy."""
    dim, size = self.dim % tensor.ndim, tensor.size(self.dim)
    factor = self.split_factor
    if is_known(size % (factor * num_chunks) == 0):
        chunks = tensor.unflatten(dim, (factor, num_chunks, size // (factor * num_chunks)))
        shard = chunks.narrow(dim + 1, index, 1).clone(memory_format=torch.contiguous_format)
        return shard.flatten(dim, dim + 2)

    def kept(length: Integer, rank: Integer) -> tuple[Integer, Integer]:
        """The start and the length of a rank's chunk of one group."""
        chunk = (length + num_chunks - 1) // num_chunks
        start = smaller(chunk * rank, length)
        return start, smaller(chunk, length - start)

    # The first split makes `groups` of one length, and then a shorter `rest`.
    group = larger((size + factor - 1) // factor, 1)
    groups, rest = size // group, size % group
    start, length = kept(group, index)
    rest_start, rest_length = kept(rest, index)
    # Map each row of the shard to its row in `tensor`. Every group before it adds
    # the `group - length` rows that other ranks keep.
    row = torch.arange(groups * length + rest_length, device=tensor.device)
    in_group = row + start + row // torch.sym_max(length, 1) * (group - length)
    in_rest = row + rest_start + groups * (group - length)
    indices = torch.where(row < groups * length, in_group, in_rest)
    shard = tensor.index_select(dim, indices).contiguous()
    if with_padding:  # to the length of rank 0's shard
        longest = groups * kept(group, 0)[1] + kept(rest, 0)[1]
        shard = pad_tensor(shard, dim, longest - shard.size(dim))
    return shard
