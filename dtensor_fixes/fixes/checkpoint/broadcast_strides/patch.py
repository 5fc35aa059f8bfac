import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from dtensor_fixes.patching.effects import note_effect


def sending_contiguous(broadcast: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(broadcast)
    def _broadcast_tensors(
        full_state_dict: dict[str, Any], local_state_dict: dict[str, Any], keys: list[str], device: Any, pg: Any = None
    ) -> None:
        if dist.get_world_size(pg) == 1:
            return broadcast(full_state_dict, local_state_dict, keys, device, pg)
        sent = {key: full_state_dict[key] for key in keys}
        for key, tensor in sent.items():
            # The other ranks receive this memory, as it lies, into contiguous tensors.
            if _is_permuted_or_gapped(tensor):
                note_effect("broadcast-strides", "broadcast", f"{key} is made contiguous before it is sent")
                sent[key] = tensor.contiguous()
        replaced = {key: local_state_dict[key] for key in keys if key in local_state_dict}
        broadcast(sent, local_state_dict, keys, device, pg)
        for key, old in replaced.items():
            # A fused optimizer needs its state in the memory format of the parameter.
            # A model on the meta device takes the loaded tensors as they are, and FSDP needs them contiguous.
            if _is_permuted_or_gapped(old) and not old.is_meta and old.shape == (new := local_state_dict[key]).shape:
                local_state_dict[key] = torch.empty_like(old, dtype=new.dtype, device=new.device).copy_(new)

    return _broadcast_tensors


def _is_permuted_or_gapped(value: Any) -> bool:
    is_plain = isinstance(value, torch.Tensor) and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return is_plain and value.layout == torch.strided and not value.is_contiguous()
