"""What becomes of the local tensor of a view whose base has changed."""

from typing import Any

import torch


class StaleLocalTensor(torch.Tensor):
    """It has a shape, a dtype and a device, and raises for anything else. So no other op has to check."""

    reason: str

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") != "__get__":
            return cls.__torch_dispatch__(func, types, args, kwargs)
        return torch._C._disabled_torch_function_impl(func, types, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "_opname", "")
        if name.endswith("_like") or name.startswith("new_"):  # These read no value.
            with torch._C.DisableTorchFunction():
                stand_in = torch.empty(args[0].shape, dtype=args[0].dtype, device=args[0].device)
            return func(stand_in, *args[1:], **(kwargs or {}))
        leaves = torch.utils._pytree.tree_leaves((args, kwargs))
        raise RuntimeError(next(leaf.reason for leaf in leaves if isinstance(leaf, StaleLocalTensor)))

    def __format__(self, format_spec: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return f"StaleLocalTensor({self.reason})"


def make_stale(local: torch.Tensor, reason: str) -> None:
    """Changes the object itself, as `torch.utils.swap_tensors` does, since nothing leads to those who hold it."""
    with torch._C.DisableTorchFunction():
        stale = torch.Tensor._make_wrapper_subclass(
            StaleLocalTensor, local.shape, dtype=local.dtype, device=local.device
        )
    torch._C._swap_tensor_impl(local, stale)
    local.__class__, stale.__class__ = StaleLocalTensor, type(local)
    local.reason = reason
