import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor._collective_utils import pad_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.patching.effects import note_effect


def with_padded_shards(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def _split_tensor(
        self: _StridedShard,
        tensor: torch.Tensor,
        num_chunks: int,
        *,
        with_padding: bool = True,
        contiguous: bool = True,
    ) -> tuple[list[torch.Tensor], list[int]]:
        shards, pad_sizes = original(self, tensor, num_chunks, with_padding=with_padding, contiguous=contiguous)
        if with_padding:
            if shards[-1].size(self.dim) != shards[0].size(self.dim):
                note_effect(
                    "strided-scatter-padding",
                    "distribute_tensor",
                    f"unequal shards of {self!r} are padded for the collective",
                )
            # The first shard is the longest. Going by it, shards that are padded already stay as they are.
            shards = [pad_tensor(shard, self.dim, shards[0].size(self.dim) - shard.size(self.dim)) for shard in shards]
        return shards, pad_sizes

    return _split_tensor
