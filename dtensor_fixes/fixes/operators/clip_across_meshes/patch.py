import functools
from collections.abc import Callable
from typing import Any

import torch

from dtensor_fixes.patching.effects import note_effect


def taking_norm_per_mesh(get_total_norm: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @functools.wraps(get_total_norm)
    def _get_total_norm(
        tensors: Any, norm_type: float = 2.0, error_if_nonfinite: bool = False, *args: Any, **kwargs: Any
    ) -> torch.Tensor:
        tensors = [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)
        if groups := _by_mesh(tensors):
            _check_rank_is_on_every_mesh(groups)
            note_effect(
                "clip-across-meshes", "get_total_norm", f"the norms of {len(groups)} meshes are reduced one by one"
            )
            mesh_norms = [_as_plain(_get_total_norm(group, norm_type, False, *args, **kwargs)) for group in groups]
            # Order 0 counts the tensors that are not zero, and counts add up.
            return _get_total_norm(mesh_norms, float(norm_type) or 1.0, error_if_nonfinite)
        return get_total_norm(tensors, norm_type, error_if_nonfinite, *args, **kwargs)

    return _get_total_norm


def clipping_per_mesh(clip: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(clip)
    def _clip_grads_with_norm_(
        parameters: Any, max_norm: float, total_norm: torch.Tensor, *args: Any, **kwargs: Any
    ) -> None:
        parameters = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        if groups := _by_mesh([each for each in parameters if each.grad is not None]):
            note_effect(
                "clip-across-meshes",
                "clip_grads_with_norm_",
                f"the gradients of {len(groups)} meshes are clipped apart",
            )
            total_norm = _as_plain(total_norm)
            for group in groups:
                _clip_grads_with_norm_(group, max_norm, total_norm, *args, **kwargs)
            return
        clip(parameters, max_norm, total_norm, *args, **kwargs)

    return _clip_grads_with_norm_


def _by_mesh(tensors: list[torch.Tensor]) -> list[list[torch.Tensor]]:
    """The tensors of each mesh, and the plain ones; nothing unless there are several meshes."""
    meshes = [tensor.device_mesh for tensor in tensors if hasattr(tensor, "full_tensor")]
    if all(mesh is meshes[0] or mesh == meshes[0] for mesh in meshes):
        return []
    groups: dict[Any, list[torch.Tensor]] = {}
    for tensor in tensors:
        groups.setdefault(getattr(tensor, "device_mesh", None), []).append(tensor)
    return list(groups.values())


def _check_rank_is_on_every_mesh(groups: list[list[Any]]) -> None:
    for first, *_ in groups:
        if hasattr(first, "full_tensor") and first.device_mesh.get_coordinate() is None:
            raise RuntimeError(
                f"clip-across-meshes: this rank is not on {first.device_mesh}, so it cannot know the norm of the "
                "tensors there. Call get_total_norm on each rank's own tensors, reduce the norms over all ranks "
                "yourself, and pass the total to clip_grads_with_norm_."
            )


def _as_plain(norm: Any) -> torch.Tensor:
    if not hasattr(norm, "full_tensor"):
        return norm
    from dtensor_fixes.sharding.meeting import meet_before_collective  # clipping must not be what imports DTensor

    meet_before_collective("clip-across-meshes", "the norm of tensors on several meshes", [norm._spec])
    return norm.full_tensor()
