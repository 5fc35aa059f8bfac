import torch

from dtensor_fixes.patching.effects import note_effect


def with_tied_tensors_copied(original: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return _without_shared_storage(original)


def _without_shared_storage(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Clones tied weights, since safetensors refuses a shared storage."""
    separate, addresses = {}, set()
    for fqn, tensor in tensors.items():
        address = tensor.untyped_storage().data_ptr()
        if address in addresses:
            if tensor.numel() > 0:
                note_effect("tied-safetensors", "checkpoint", f"'{fqn}' is written from a copy")
            tensor = tensor.clone()
        addresses.add(address)
        separate[fqn] = tensor
    return separate
