import torch
import torch.distributed as dist

from dtensor_fixes.patching.effects import note_effect


def send_contiguous(key: str, full_tensor: torch.Tensor, pg: dist.ProcessGroup) -> None:
    # The other ranks receive this memory, as it lies, into contiguous tensors.
    if pg.size() > 1 and not full_tensor.is_contiguous():
        note_effect("broadcast-strides", "broadcast", f"{key} is made contiguous before it is sent")
        full_tensor = full_tensor.contiguous()
