from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._op_schema import OutputSharding
from torch.distributed.tensor.placement_types import Partial, Placement

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.partials import is_masked

_LOOKUP_OPS = (torch.ops.aten.embedding.default, torch.ops.aten.gather.default)


def mask_at_once(op_call: torch._ops.OpOverload, output_sharding: OutputSharding, local_results: Any) -> None:
    # Redistributing a lookup's indices is what makes its mask.
    if op_call in _LOOKUP_OPS and output_sharding.needs_redistribute:
        # The mask cannot wait for the reduction: all lookups of one shape share it
        # through the sharding cache, and a result may be reduced more than once.
        for p in output_sharding.output_spec.placements:
            # A mesh dim of one rank leaves no mask.
            if is_masked(p) and p.mask_buffer.data is not None:
                if _count_pending(p.mask_buffer, +1):
                    note_effect("lookup-mask", op_call, "precaution: two lookups are pending; stock needs equal masks")
                p.mask_buffer.apply_mask(local_results)
                p.mask_buffer.release_mask()


def reduce_plainly(self: Any, tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int) -> Any:
    # A lookup applies its mask at once. Only loss_parallel() still has one here.
    if self.mask_buffer.data is None:
        if not _count_pending(self.mask_buffer, -1):
            note_effect("lookup-mask", "redistribute", "a lookup's result is reduced after stock has lost its mask")
        return Partial._reduce_value(self, tensor, mesh, mesh_dim)


def scatter_plainly(self: Any, tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int, shard_spec: Placement) -> Any:
    # A lookup applies its mask at once.
    if self.mask_buffer.data is None:
        if not _count_pending(self.mask_buffer, -1):
            note_effect("lookup-mask", "redistribute", "a lookup's result is reduced after stock has lost its mask")
        return Partial._reduce_shard_value(self, tensor, mesh, mesh_dim, shard_spec)


def _count_pending(buffer: Any, change: int) -> int:
    """Follows the count of references that stock's buffer would have, and returns it as it was."""
    before = getattr(buffer, "refcount_on_stock", 0)
    buffer.refcount_on_stock = max(before + change, 0)
    return before
