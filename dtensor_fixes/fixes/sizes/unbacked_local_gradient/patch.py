import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._prims_common import make_contiguous_strides_for
from torch.distributed.tensor import _api
from torch.distributed.tensor.placement_types import Placement, Shard, _StridedShard

from dtensor_fixes.patching.effects import note_effect
from meta_overrides.unbacked import is_unbacked, is_undecided


def with_any_strides(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def backward(ctx: Any, grad_output: torch.Tensor) -> Any:
        spec = ctx.dtensor_spec
        if not is_unbacked(grad_output) or _strides_can_be_ordered(grad_output, spec.placements):
            return original(ctx, grad_output)
        # The releases that have this function give a Partial tensor a replicated gradient.
        default_placements = getattr(_api, "_normalize_placements_for_grad", tuple)
        placements = ctx.grad_placements or default_placements(spec.placements)
        note_effect(
            "unbacked-local-gradient", "to_local (backward)", f"the gradient with {placements} is made contiguous"
        )
        strides = make_contiguous_strides_for(spec.shape)
        grad = _api.DTensor.from_local(
            grad_output.contiguous(), spec.mesh, placements, shape=spec.shape, stride=strides
        )
        return grad, None

    return backward


def _strides_can_be_ordered(local: torch.Tensor, placements: Sequence[Placement]) -> bool:
    for placement in placements:
        if isinstance(placement, (Shard, _StridedShard)):
            sharded_stride = local.stride(placement.dim)
            if any(is_undecided(stride >= sharded_stride) for stride in local.stride()):
                return False
    return True
