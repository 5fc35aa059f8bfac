"""Whether other tensors share a tensor's memory."""

import torch


def has_aliases(tensor: torch.Tensor) -> bool:
    """To autograd, neither `.data` nor a slice taken in inference mode is a view, and a base knows of no views."""
    lone_tensor = torch.empty(0, device="meta")
    # A storage's Python object counts as a user, so both are held alike.
    own, lone = tensor.untyped_storage(), lone_tensor.untyped_storage()
    return torch._C._storage_Use_Count(own._cdata) > torch._C._storage_Use_Count(lone._cdata)
