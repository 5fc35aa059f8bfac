from typing import Any

import torch

from dtensor_fixes.patching.effects import note_effect


def keep_padded_shard(self: Any, local_tensor: torch.Tensor) -> None:
    # Moving the shard would cut off whatever aliases it, such as a state dict.
    is_short = local_tensor.numel() > 0 and local_tensor.size() != self.padded_sharded_param_size
    may_stay = type(local_tensor) is torch.Tensor and (not self.pin_memory or local_tensor.is_pinned())
    if is_short and may_stay and local_tensor.data_ptr() == self._sharded_param_data.data_ptr():
        note_effect("fsdp-repadding", "fully_shard", "a padded shard stays in its storage")
        self._sharding_spec = self.sharded_param._spec
        return
