import torch
from torch.distributed.tensor._collective_utils import pad_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.patching.effects import note_effect


def pad_shards(self: _StridedShard, shard_list: list[torch.Tensor], pad_sizes: list[int]) -> None:
    if pad_sizes[-1] != 0:
        note_effect("strided-scatter-padding", "distribute_tensor", f"unequal shards of {self!r} are padded")
    shard_list = [pad_tensor(shard, self.dim, pad_size) for shard, pad_size in zip(shard_list, pad_sizes)]
