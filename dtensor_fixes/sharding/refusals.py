"""Guards the collectives of the plans that fixes make where stock would have raised."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpInfo, OpSchema, OutputSharding
from torch.distributed.tensor.placement_types import Replicate

from dtensor_fixes.sharding.meeting import meet_before_collective
from dtensor_fixes.sharding.plans import specs_in, with_args, with_placements


class _Refusal(threading.local):
    # The fix that has stepped in for the op that is being planned.
    fix_id: str | None = None


_refusal = _Refusal()


def plan_where_stock_refuses(fix_id: str) -> None:
    """For a strategy or a planner to call."""
    _refusal.fix_id = fix_id


def plan_and_mark(plan: Callable[[OpSchema], OutputSharding], schema: OpSchema) -> OutputSharding:
    """The mark is cached with the plan, so every rank finds it whatever else it has planned."""
    of_outer_plan, _refusal.fix_id = _refusal.fix_id, None
    try:
        sharding = plan(schema)
        if _refusal.fix_id is None or not sharding.needs_redistribute:
            return sharding
        return dataclasses.replace(sharding, redistribute_schema=marked(sharding.redistribute_schema, _refusal.fix_id))
    finally:
        _refusal.fix_id = of_outer_plan


def marked(planned: OpSchema, fix_id: str) -> OpSchema:
    copy = with_args(planned, planned.args_schema)
    copy.planned_by_fix = fix_id
    return copy


def guarding_new_collectives(redistribute_args: Callable[..., None]) -> Callable[..., None]:
    """Every fix that plans where stock refuses has this wrapper, and the innermost serves them all."""
    if hasattr(redistribute_args, "guards_new_collectives"):
        return redistribute_args

    @functools.wraps(redistribute_args)
    def redistribute_local_args(op_info: OpInfo, suggested_input_schema: OpSchema, *args: Any) -> None:
        if hasattr(suggested_input_schema, "planned_by_fix"):
            _guard(op_info, suggested_input_schema)
        redistribute_args(op_info, suggested_input_schema, *args)

    redistribute_local_args.guards_new_collectives = True  # type: ignore[attr-defined]
    return redistribute_local_args


def _guard(op_info: OpInfo, planned: OpSchema) -> None:
    pairs = zip(specs_in(op_info.flat_args_schema), specs_in(planned.args_schema))
    moving = [_moving_part(given, used) for given, used in pairs if given.placements != used.placements]
    if moving and "scaled_dot_product" in planned.op._opname and _is_context_parallel():
        raise NotImplementedError(
            f"{planned.planned_by_fix}: {planned.op} cannot run under context_parallel(), which has put the sequence "
            "in an order that only its own attention knows. That needs flash, efficient or cuDNN attention on a GPU."
        )
    if moving:
        meet_before_collective(planned.planned_by_fix, str(planned.op), moving)


def _moving_part(given: DTensorSpec, used: DTensorSpec) -> DTensorSpec:
    pairs = zip(given.placements, used.placements)
    return with_placements(given, [before if before != after else Replicate() for before, after in pairs])


def _is_context_parallel() -> bool:
    return torch.ops.aten._scaled_dot_product_flash_attention.default in DTensor._op_dispatcher._custom_op_handlers
