import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import Replicate

from dtensor_fixes.sharding.effects import note_move
from dtensor_fixes.sharding.plans import with_placement


def reduce_gradient(redistribute: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Every term of a pending reduction gets the whole gradient, which is what both backward callers assume."""

    @functools.wraps(redistribute)
    def redistribute_to_whole_gradient(
        local_tensor: torch.Tensor, current_spec: DTensorSpec, target_spec: DTensorSpec, **options: Any
    ) -> torch.Tensor:
        if options.get("is_backward"):
            for mesh_dim, placement in enumerate(target_spec.placements):
                if placement.is_partial():
                    if current_spec.placements[mesh_dim].is_partial():
                        note_move(
                            "partial-gradient",
                            "redistribute (backward)",
                            current_spec,
                            target_spec,
                            "an all-reduce is added",
                        )
                    target_spec = with_placement(target_spec, mesh_dim, Replicate())
        return redistribute(local_tensor, current_spec, target_spec, **options)

    return redistribute_to_whole_gradient
