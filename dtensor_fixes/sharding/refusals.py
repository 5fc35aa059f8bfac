"""Guards the collectives of the plans that fixes make where stock would have raised."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator

import torch
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpInfo, OpSchema
from torch.distributed.tensor.placement_types import Replicate

from dtensor_fixes.sharding.meeting import meet_before_collective
from dtensor_fixes.sharding.plans import specs_in, with_placements


@dataclasses.dataclass
class Refusal:
    fix_id: str | None = None  # the fix that has stepped in


class _Planning(threading.local):
    refusal: Refusal | None = None


_planning = _Planning()


@contextlib.contextmanager
def watching_for_refusal() -> Iterator[Refusal]:
    """Torch plans the steps of a decomposition while it plans the op, and each of those has a watch of its own."""
    of_outer_plan, _planning.refusal = _planning.refusal, Refusal()
    try:
        yield _planning.refusal
    finally:
        _planning.refusal = of_outer_plan


def plan_where_stock_refuses(fix_id: str) -> None:
    """For a strategy or a step to call."""
    if _planning.refusal is not None:
        _planning.refusal.fix_id = fix_id


def guard_collectives(fix_id: str, op_info: OpInfo, planned: OpSchema) -> OpSchema:
    pairs = zip(specs_in(op_info.flat_args_schema), specs_in(planned.args_schema))
    moving = [_moving_part(given, used) for given, used in pairs if given.placements != used.placements]
    if moving and "scaled_dot_product" in planned.op._opname and _is_context_parallel():
        raise NotImplementedError(
            f"{fix_id}: {planned.op} cannot run under context_parallel(), which has put the sequence in an order "
            "that only its own attention knows. That needs flash, efficient or cuDNN attention on a GPU."
        )
    if moving:
        meet_before_collective(fix_id, str(planned.op), moving)
    return planned


def _moving_part(given: DTensorSpec, used: DTensorSpec) -> DTensorSpec:
    pairs = zip(given.placements, used.placements)
    return with_placements(given, [before if before != after else Replicate() for before, after in pairs])


def _is_context_parallel() -> bool:
    return torch.ops.aten._scaled_dot_product_flash_attention.default in DTensor._op_dispatcher._custom_op_handlers
