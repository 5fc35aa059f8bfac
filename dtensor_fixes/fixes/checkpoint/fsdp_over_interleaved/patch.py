import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from dtensor_fixes.sharding.strided_layout import has_strided_shard, mesh_cuts

# Kept by value, because detaching a parameter or making its optimizer state preserves nothing but the layout.
_misdescribed_layouts: set[tuple[Any, ...]] = set()

_MISDESCRIBED = (
    "fully_shard has cut an interleaved dimension of a weight of shape {shape} again, and the placements {placements} "
    "do not say which rows each rank now holds. Training works, but full_tensor() and full state dicts put rows "
    "out of place, and distributed checkpoints are refused. Pass a shard_placement_fn that picks another dimension."
)


def noting_misdescribed_layouts(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def _init_sharded_param(self: Any, param: torch.Tensor, *args: Any, **kwargs: Any) -> None:
        original(self, param, *args, **kwargs)
        is_cut_again = isinstance(param, DTensor) and getattr(self.mesh_info, "shard_mesh_size", 1) > 1
        if is_cut_again and _interleaves(param, self.fsdp_placement.dim):
            _misdescribed_layouts.add(_layout_of(self.sharded_param))
            warnings.warn(_describe_misdescribed(self.sharded_param), stacklevel=2)

    return _init_sharded_param


def refusing_misdescribed_layouts(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def describe_chunks(self: DTensor, *args: Any, **kwargs: Any) -> Any:
        if _misdescribed_layouts and _layout_of(self) in _misdescribed_layouts:
            raise NotImplementedError(_describe_misdescribed(self))
        return original(self, *args, **kwargs)

    return describe_chunks


def _interleaves(tensor: Any, dim: int) -> bool:
    mesh_shape = tensor.device_mesh.shape
    cuts = mesh_cuts(tensor.placements, mesh_shape, tensor.ndim).get(dim, [])
    return has_strided_shard([cut.placement for cut in cuts if mesh_shape[cut.mesh_dim] > 1])


def _layout_of(tensor: DTensor) -> tuple[Any, ...]:
    return tensor.shape, tuple(tensor.device_mesh.shape), tensor.placements


def _describe_misdescribed(tensor: DTensor) -> str:
    return _MISDESCRIBED.format(shape=tuple(tensor.shape), placements=tensor.placements)
