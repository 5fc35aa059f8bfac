from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OutputSharding
from torch.distributed.tensor.placement_types import Partial, Placement

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.partials import is_masked

# Not a set: warm ops are looked up here, and an op's hash is computed in Python.
_LOOKUPS = (torch.ops.aten.embedding.default, torch.ops.aten.gather.default)


def mask_at_once(op_call: torch._ops.OpOverload, output_sharding: OutputSharding, local_results: Any) -> None:
    if op_call in _LOOKUPS and output_sharding.needs_redistribute:
        _zero_foreign_rows(local_results, output_sharding.output_spec)


def _zero_foreign_rows(local: torch.Tensor, spec: DTensorSpec) -> None:
    """
    Apply the mask that redistributing a lookup's indices has left.

    It cannot wait for the reduction: it lives in the cached output sharding, which
    all lookups of one shape share, and a result may be reduced more than once.
    """
    for placement in spec.placements:
        # A mesh dim of one rank leaves no mask.
        if is_masked(placement) and placement.mask_buffer.data is not None:
            note_effect(
                "lookup-mask", "a lookup", f"other ranks' rows are zeroed at once in a result with {spec.placements}"
            )
            mask = placement.mask_buffer.data
            if mask.ndim < local.ndim:  # embedding adds a dim to its indices
                mask = mask.unsqueeze(-1)
            local.masked_fill_(mask, 0)
            placement.mask_buffer.release_mask()


def reduce_plainly(self: Any, tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int) -> torch.Tensor:
    # A lookup applies its mask at once. Only loss_parallel() still has one here.
    return Partial._reduce_value(self, tensor, mesh, mesh_dim)


def scatter_plainly(
    self: Any, tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int, shard_spec: Placement
) -> torch.Tensor:
    # The lookup has applied its mask already.
    return Partial._reduce_shard_value(self, tensor, mesh, mesh_dim, shard_spec)


def reduce_plainly_without_mask(  # type: ignore[return]
    self: Any, tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int
) -> torch.Tensor | None:
    # A lookup applies its mask at once. Only loss_parallel() still has one here.
    if self.mask_buffer.data is None:
        return Partial._reduce_value(self, tensor, mesh, mesh_dim)


def scatter_plainly_without_mask(  # type: ignore[return]
    self: Any, tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int, shard_spec: Placement
) -> torch.Tensor | None:
    # A lookup applies its mask at once.
    if self.mask_buffer.data is None:
        return Partial._reduce_shard_value(self, tensor, mesh, mesh_dim, shard_spec)
