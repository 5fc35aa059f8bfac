from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from dtensor_fixes.patching.effects import note_effect


def send_contiguous(full_state: torch.Tensor, key: str, pg: dist.ProcessGroup) -> None:
    # The other ranks receive this memory into a contiguous tensor.
    if dist.get_world_size(pg) > 1 and _is_plain_noncontiguous(full_state):
        note_effect("broadcast-strides", "broadcast", f"{key} is made contiguous before it is sent")
        full_state = full_state.contiguous()


def keep_memory_format(
    original: Callable[[], None], local_state_dict: dict[str, Any], keys: list[str], pg: dist.ProcessGroup
) -> None:
    replaced = {k: local_state_dict[k] for k in keys if k in local_state_dict}
    original()
    if dist.get_world_size(pg) > 1:
        # A fused optimizer needs its state in the parameter's memory format.
        for k, old in replaced.items():
            local_state_dict[k] = _laid_out_like(old, local_state_dict[k])


def _is_plain_noncontiguous(value: object) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    is_plain = type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return is_plain and value.layout == torch.strided and not value.is_contiguous()


def _laid_out_like(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    # A model on the meta device takes the loaded tensors as they are, and FSDP
    # needs them contiguous.
    if not _is_plain_noncontiguous(old) or old.is_meta or old.shape != new.shape:
        return new
    return torch.empty_like(old, dtype=new.dtype, device=new.device).copy_(new)
