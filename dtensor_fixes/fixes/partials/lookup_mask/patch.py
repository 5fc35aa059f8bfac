import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpInfo
from torch.distributed.tensor.placement_types import Partial, Placement

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.partials import is_masked

# Not a set: warm ops are looked up here, and an op's hash is computed in Python.
_LOOKUPS = (torch.ops.aten.embedding.default, torch.ops.aten.gather.default)


def masking_local_results(get_local_results: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(get_local_results)
    def _dispatch_get_local_results_slow_path(self: Any, op_call: Any, args: Any, op_info: OpInfo) -> Any:
        result = get_local_results(self, op_call, args, op_info)
        if op_call in _LOOKUPS:
            _zero_foreign_rows(result, op_info.output_sharding.output_spec)
        return result

    return _dispatch_get_local_results_slow_path


def masking_results(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def dispatch(self: Any, op_call: Any, args: Any, kwargs: Any) -> Any:
        result = original(self, op_call, args, kwargs)
        if op_call in _LOOKUPS:
            _zero_foreign_rows(result._local_tensor, result._spec)
        return result

    return dispatch


def reducing_without_mask(reduce: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """A lookup has applied its mask already. Only loss_parallel(), which looks up by itself, still has one here."""

    @functools.wraps(reduce)
    def _reduce_value(self: Any, tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int) -> torch.Tensor:
        if self.mask_buffer.data is None:
            return Partial._reduce_value(self, tensor, mesh, mesh_dim)
        return reduce(self, tensor, mesh, mesh_dim)

    return _reduce_value


def scattering_without_mask(reduce: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @functools.wraps(reduce)
    def _reduce_shard_value(
        self: Any, tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int, shard_spec: Placement
    ) -> torch.Tensor:
        if self.mask_buffer.data is None:
            return Partial._reduce_shard_value(self, tensor, mesh, mesh_dim, shard_spec)
        return reduce(self, tensor, mesh, mesh_dim, shard_spec)

    return _reduce_shard_value


def _zero_foreign_rows(local: torch.Tensor, spec: DTensorSpec) -> None:
    for buffer in [placement.mask_buffer for placement in spec.placements if is_masked(placement)]:
        if buffer.data is not None:  # it is None on a mesh dimension of one rank
            note_effect(
                "lookup-mask", "a lookup", f"other ranks' rows are zeroed at once in a result with {spec.placements}"
            )
            local.masked_fill_(buffer.data if buffer.data.ndim == local.ndim else buffer.data.unsqueeze(-1), 0)
            buffer.release_mask()
