import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpStrategy
from torch.distributed.tensor.placement_types import Placement

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.partials import mixes_reductions, pending_reduction
from dtensor_fixes.sharding.plans import Plan, specs_in


def refuse_mixed_partials(placements: Sequence[Placement] | None) -> None:
    if placements is not None and mixes_reductions(placements):
        note_effect("mixed-partials", "placements", f"{tuple(placements)} is refused")
        reductions = " and ".join(dict.fromkeys(filter(None, map(pending_reduction, placements))))
        raise ValueError(
            f"Mixed Partial reduce types are not supported in the same placement list, but got {tuple(placements)}. "
            f"The reductions {reductions} do not commute, so the value would depend on the order in which the mesh "
            "dimensions are reduced. Only sum and avg may be mixed: redistribute to Replicate() between the others."
        )


def checking_factories(create: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(create)
    def _dtensor_init_helper(
        init_op: Any, size: torch.Size, device_mesh: Any = None, placements: Any = None, **kwargs: Any
    ) -> Any:
        return create(init_op, size, device_mesh, _checked_placements(placements), **kwargs)

    return _dtensor_init_helper


def checking_target(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def redistribute(self: Any, device_mesh: Any = None, placements: Any = None, *args: Any, **kwargs: Any) -> Any:
        return original(self, device_mesh, _checked_placements(placements), *args, **kwargs)

    return redistribute


def telling_norms_from_sums(check: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(check)
    def assert_no_mixed_partial_types(placements: Sequence[Placement]) -> None:
        check(_checked_placements(placements))

    return assert_no_mixed_partial_types


def checking_placements(function: Callable[..., Any]) -> Callable[..., Any]:
    position = list(inspect.signature(function).parameters).index("placements")

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if position < len(args):
            args = (*args[:position], _checked_placements(args[position]), *args[position + 1 :])
        elif "placements" in kwargs:
            kwargs["placements"] = _checked_placements(kwargs["placements"])
        return function(*args, **kwargs)

    return checked


def _checked_placements(placements: Any) -> Any:
    if isinstance(placements, Iterator):  # the check would use it up
        placements = tuple(placements)
    refuse_mixed_partials(placements)
    return placements


def check_source_and_target(redistribute: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @functools.wraps(redistribute)
    def checked(
        local_tensor: torch.Tensor, current_spec: DTensorSpec, target_spec: DTensorSpec, **options: Any
    ) -> torch.Tensor:
        refuse_mixed_partials(current_spec.placements)
        refuse_mixed_partials(target_spec.placements)
        return redistribute(local_tensor, current_spec, target_spec, **options)

    return checked


def offer_no_mixes(expand: Callable[..., OpStrategy]) -> Callable[..., OpStrategy]:
    @functools.wraps(expand)
    def expand_without_mixes(*args: Any, **kwargs: Any) -> OpStrategy:
        return OpStrategy(
            [
                option
                for option in expand(*args, **kwargs).strategies
                if not any(mixes_reductions(s.placements) for s in specs_in([option.output_specs, option.input_specs]))
            ]
        )

    return expand_without_mixes


def takes_part_in_mix(plan: Plan, mesh_dim: int) -> bool:
    return any(
        spec.placements[mesh_dim].is_partial() and mixes_reductions(spec.placements)
        for spec in plan.used + plan.outputs
    )
