import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpStrategy
from torch.distributed.tensor.placement_types import Placement

from dtensor_fixes.fixes._partials import mixes_reductions, pending_reduction
from dtensor_fixes.fixes._plan_review import Plan, Propagate, replanning, specs_in


def refuse_mixed_partials(placements: Sequence[Placement] | None) -> None:
    if placements is not None and mixes_reductions(placements):
        reductions = " and ".join(dict.fromkeys(filter(None, map(pending_reduction, placements))))
        raise ValueError(
            f"Mixed Partial reduce types are not supported in the same placement list, but got {tuple(placements)}. "
            f"The reductions {reductions} do not commute, so the value would depend on the order in which the mesh "
            "dimensions are reduced. Only sum and avg may be mixed: redistribute to Replicate() between the others."
        )


def _checking_placements(function: Callable[..., Any], position: int) -> Callable[..., Any]:
    """`function`, whose argument `placements` is at `position`, with that argument checked first."""

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        refuse_mixed_partials(args[position] if position < len(args) else kwargs.get("placements"))
        return function(*args, **kwargs)

    return checked


def check_first_argument(function: Callable[..., Any]) -> Callable[..., Any]:
    return _checking_placements(function, 0)


def check_third_argument(function: Callable[..., Any]) -> Callable[..., Any]:
    return _checking_placements(function, 2)


def check_fourth_argument(function: Callable[..., Any]) -> Callable[..., Any]:
    return _checking_placements(function, 3)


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


def plan_no_mixes(propagate: Propagate) -> Propagate:
    return replanning(propagate, _takes_part_in_mix)


def _takes_part_in_mix(plan: Plan, mesh_dim: int) -> bool:
    return any(
        spec.placements[mesh_dim].is_partial() and mixes_reductions(spec.placements)
        for spec in plan.used + plan.outputs
    )
