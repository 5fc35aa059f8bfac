import functools
from collections.abc import Callable
from typing import Any

import torch

from dtensor_fixes.patching.effects import note_effect

_SAMPLES_PER_TENSOR = 16
# Kernels that add with atomics make the same gradient differ a little from rank to rank.
_LEAST_TOLERANCE = 1e-3


def taking_norm_per_mesh(get_total_norm: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @functools.wraps(get_total_norm)
    def _get_total_norm(
        tensors: Any, norm_type: float = 2.0, error_if_nonfinite: bool = False, *args: Any, **kwargs: Any
    ) -> torch.Tensor:
        tensors = [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)
        # Dynamo cannot read the comparison of plain tensors, and a graph that stock compiles must stay whole.
        is_left_to_torch = torch.compiler.is_dynamo_compiling() and _has_one_mesh(tensors)
        if not is_left_to_torch and (groups := _by_mesh(tensors, tensors)):
            _check_rank_is_on_every_mesh(groups)
            note_effect("clip-across-meshes", "get_total_norm", f"the norms of {len(groups)} groups are taken apart")
            norms = {
                mesh: _as_plain(_get_total_norm(group, norm_type, False, *args, **kwargs))
                for mesh, group in groups.items()
            }
            meshes = [mesh for mesh in groups if mesh is not None]
            if None in groups:
                norms[None] = _agreed_norm(groups[None], norms[None], meshes)
            # Order 0 counts the tensors that are not zero, and counts add up.
            total = _get_total_norm(list(norms.values()), float(norm_type) or 1.0, error_if_nonfinite)
            return total if len(meshes) > 1 else _replicated(total, meshes[0])
        return get_total_norm(tensors, norm_type, error_if_nonfinite, *args, **kwargs)

    return _get_total_norm


def clipping_per_mesh(clip: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(clip)
    def _clip_grads_with_norm_(
        parameters: Any, max_norm: float, total_norm: torch.Tensor, *args: Any, **kwargs: Any
    ) -> None:
        parameters = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        if groups := _by_mesh(parameters, [parameter.grad for parameter in parameters]):
            note_effect(
                "clip-across-meshes", "clip_grads_with_norm_", f"{len(groups)} groups of gradients are clipped apart"
            )
            total_norm = _as_plain(total_norm)
            for group in groups.values():
                _clip_grads_with_norm_(group, max_norm, total_norm, *args, **kwargs)
            return
        clip(parameters, max_norm, total_norm, *args, **kwargs)

    return _clip_grads_with_norm_


def _has_one_mesh(tensors: list[Any]) -> bool:
    meshes = [tensor.device_mesh for tensor in tensors if hasattr(tensor, "full_tensor")]
    return all(mesh is meshes[0] or mesh == meshes[0] for mesh in meshes)


def _by_mesh(items: list[Any], tensors: list[Any]) -> dict[Any, list[Any]]:
    """The items by the meshes of their tensors, with None for plain ones. Nothing if one op can take all tensors."""
    meshes = [tensor._spec.mesh for tensor in tensors if hasattr(tensor, "_spec")]
    if not meshes:
        return {}
    is_one_mesh = meshes.count(meshes[0]) == len(meshes)
    if is_one_mesh and (len(meshes) == len(tensors) or _count_as_replicated(tensors)):
        return {}
    groups: dict[Any, list[Any]] = {}
    for item, tensor in zip(items, tensors):
        if tensor is not None:
            groups.setdefault(getattr(tensor, "device_mesh", None), []).append(item)
    return groups


def _count_as_replicated(tensors: list[Any]) -> bool:
    """DTensor's ops take a plain scalar as replicated, and under `implicit_replication()` any plain tensor."""
    plain = [tensor for tensor in tensors if tensor is not None and not hasattr(tensor, "_spec")]
    if all(tensor.numel() == 1 for tensor in plain):
        return True
    return torch._C._get_dtensor_allow_implicit_replication()


def _check_rank_is_on_every_mesh(groups: dict[Any, list[Any]]) -> None:
    for mesh in groups:
        if mesh is not None and mesh.get_coordinate() is None:
            raise RuntimeError(
                f"clip-across-meshes: this rank is not on {mesh}, so it cannot know the norm of the "
                "tensors there. Call get_total_norm on each rank's own tensors, reduce the norms over all ranks "
                "yourself, and pass the total to clip_grads_with_norm_."
            )


def _as_plain(norm: Any) -> torch.Tensor:
    if not hasattr(norm, "full_tensor"):
        return norm
    from dtensor_fixes.sharding.meeting import meet_before_collective  # clipping must not be what imports DTensor

    meet_before_collective("clip-across-meshes", "the norm of tensors that share no mesh", [norm._spec])
    return norm.full_tensor()


def _replicated(tensor: torch.Tensor, mesh: Any) -> torch.Tensor:
    from torch.distributed.tensor import DTensor

    return DTensor.from_local(tensor, mesh, run_check=False)


def _agreed_norm(tensors: list[torch.Tensor], norm: torch.Tensor, meshes: list[Any]) -> torch.Tensor:
    """The norm of the plain tensors, with the same bits on all ranks. Raises if the ranks have different tensors."""
    tolerance = max(_LEAST_TOLERANCE, *(2 * torch.finfo(tensor.dtype).eps for tensor in tensors))
    figures = _figures_of([tensor.detach() for tensor in tensors], norm.detach(), meshes[0].device_type)
    lowest, highest = figures, figures
    for mesh in meshes:
        of_all_ranks = _gathered(torch.stack([lowest, highest]), mesh)
        lowest, highest = of_all_ranks.amin(0), of_all_ranks.amax(0)
    # Compiled code cannot branch on a value. Nor is an overflow a difference, since a NaN compares as False.
    are_apart = (highest - lowest)[1:] > tolerance * highest[1]
    message = (
        "clip-across-meshes: the plain tensors beside the DTensors differ from rank to rank, so they have no one norm. "
        "If they are replicas, all-reduce their gradients first. If they are shards, make them DTensors."
    )
    if torch.compiler.is_compiling():
        torch._assert_async(~are_apart.any(), message)
    elif are_apart.any():
        raise RuntimeError(message)
    return highest[0].to(norm)


def _figures_of(tensors: list[torch.Tensor], norm: torch.Tensor, device: str) -> torch.Tensor:
    """`norm`, the 2-norm, and the sum of a few elements of each tensor, which tells `x` from `-x`.

    There are as many on every rank, whichever tensors it has, so that the collective cannot go wrong.
    """
    dtype = torch.promote_types(norm.dtype, torch.float32)
    samples = torch.zeros(_SAMPLES_PER_TENSOR, dtype=dtype, device=device)
    lengths = []
    for tensor in tensors:
        elements = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).flatten()
        lengths.append(torch.linalg.vector_norm(elements, dtype=torch.promote_types(elements.dtype, dtype)).to(samples))
        spaced = elements[:: max(len(elements) // _SAMPLES_PER_TENSOR, 1)][:_SAMPLES_PER_TENSOR]
        samples[: len(spaced)] += spaced.to(samples)
    return torch.cat([torch.stack([norm.to(samples), torch.linalg.vector_norm(torch.stack(lengths))]), samples])


def _gathered(rows: torch.Tensor, mesh: Any) -> torch.Tensor:
    from torch.distributed.tensor import DTensor, Shard

    return _as_plain(DTensor.from_local(rows, mesh, [Shard(0)] * mesh.ndim, run_check=False))
