from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from dtensor_fixes.patching.effects import note_effect


def without_sync(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # This pass accumulates no gradients, so DDP must not wait for any.
    if isinstance(module, DistributedDataParallel):
        note_effect("inference-arms-ddp", "pipeline", "metadata is inferred under no_sync")
        with module.no_sync():
            return module(*args, **kwargs)
