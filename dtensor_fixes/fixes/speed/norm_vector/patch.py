from typing import Any

import torch


def take_norms_as_vector(original: Any, grouped_tensors: Any, device_tensors: Any, norm_type: float) -> Any:
    return _as_one_vector(grouped_tensors, device_tensors, norm_type, None) or original


def take_norms_as_vector_of_dtype(
    original: Any, grouped_tensors: Any, device_tensors: Any, norm_type: float, dtype: torch.dtype | None
) -> Any:
    return _as_one_vector(grouped_tensors, device_tensors, norm_type, dtype) or original


def _as_one_vector(groups: Any, tensors: list[Any], norm_type: float, dtype: torch.dtype | None) -> list[torch.Tensor]:
    """The norms of DTensors in one vector, which can be stacked only if there are no others; or else nothing."""
    if torch.compiler.is_compiling() or len(groups) > 1 or not hasattr(tensors[0], "full_tensor"):
        return []
    # Clipping must not be what imports DTensor.
    from dtensor_fixes.fixes.speed.norm_vector.stacking import stacked_norms

    vector = stacked_norms(tensors, norm_type, dtype)
    return [] if vector is None else [vector]
