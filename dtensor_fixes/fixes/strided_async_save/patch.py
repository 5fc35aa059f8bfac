import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from dtensor_fixes.fixes._strided_layout import has_strided_shard


def staging_the_local_tensor(original: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @functools.wraps(original)
    def _offload_tensor(self: Any, x: torch.Tensor, memo: dict[int, Any], non_blocking: bool = False) -> torch.Tensor:
        if type(x) is not DTensor or not has_strided_shard(x.placements):
            return original(self, x, memo, non_blocking=non_blocking)
        local = self.deepcopy_with_tensor_offload(x._local_tensor, memo, non_blocking=non_blocking)
        memo[id(x)] = staged = DTensor(local, x._spec, requires_grad=False)
        return staged

    return _offload_tensor
