import torch
from torch.distributed.tensor._collective_utils import pad_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.patching.effects import note_effect


def pad_shards(self: _StridedShard, shard_list: list[torch.Tensor], with_padding: bool, max_chunk_size: int) -> None:
    if with_padding and shard_list[-1].size(self.dim) != max_chunk_size:
        note_effect(
            "strided-scatter-padding", "distribute_tensor", f"unequal shards of {self!r} are padded for the collective"
        )
    # A collective needs shards of one size.
    if with_padding:
        shard_list = [pad_tensor(shard, self.dim, max_chunk_size - shard.size(self.dim)) for shard in shard_list]
