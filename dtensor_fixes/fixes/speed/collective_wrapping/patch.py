import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor


def wrap_directly(self: torch.Tensor) -> torch.Tensor:  # type: ignore[return]
    # The custom op is slow, and only autograd, modes and transforms need it.
    if type(self) is torch.Tensor and not self.requires_grad and not _is_any_op_watched():
        return AsyncCollectiveTensor(self)


def _is_any_op_watched() -> bool:
    """Whether a dispatch mode, a functorch transform or forward AD is active."""
    return (
        torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )
