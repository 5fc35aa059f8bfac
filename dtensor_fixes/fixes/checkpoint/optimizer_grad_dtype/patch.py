import torch

from dtensor_fixes.patching.effects import note_effect


def zeros_of_grad_dtype(param: torch.Tensor) -> torch.Tensor:
    return _zero_gradient(param)


def _zero_gradient(param: torch.Tensor) -> torch.Tensor:
    if param.grad_dtype not in (None, param.dtype):
        note_effect("optimizer-grad-dtype", "get_optimizer_state_dict", f"the zero gradient is {param.grad_dtype}")
    return torch.zeros_like(param, dtype=param.grad_dtype)
