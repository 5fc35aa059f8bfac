import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.distributed._functional_collectives import _are_we_tracing
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema
from torch.distributed.tensor.placement_types import Partial, Shard

from dtensor_fixes.sharding.plans import Plan, named_arguments
from dtensor_fixes.sharding.shard_sizes import has_equal_shards, sharded_dim
from dtensor_fixes.sharding.strategies import (
    Arguments,
    Option,
    broadcast_shards,
    derived_strategy,
    has_users_strategy,
    tensors_among,
)

NO_REDUCTION = 0
MEAN_REDUCTION = 1
SUM_REDUCTION = 2


def loss(arguments: Arguments) -> Iterator[Option]:
    for dim, inputs in broadcast_shards(tensors_among(arguments)):
        yield Option((Shard(dim), Partial("avg"), Partial("sum"))[arguments["reduction"]], inputs)


def averages_uneven_shards(plan: Plan, mesh_dim: int) -> bool:
    """For inputs that are even, or not sharded, until the plan moves them."""
    return plan.argument("reduction") == MEAN_REDUCTION and any(_is_uneven(spec, mesh_dim) for spec in plan.used)


def loss_gradient(arguments: Arguments) -> Iterator[Option]:
    if arguments["reduction"] != MEAN_REDUCTION:
        for dim, inputs in broadcast_shards(tensors_among(arguments)):
            yield Option(Shard(dim), inputs)


def uneven_mean_as_sum(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    arguments = named_arguments(op, args, kwargs)
    if not any(_is_uneven(spec, n) for spec in _specs_of_mean(op, arguments) for n in range(spec.mesh.ndim)):
        return NotImplemented
    if _stock_has_sound_plan(op, args, kwargs):
        return NotImplemented
    losses = op(*{**arguments, "reduction": NO_REDUCTION}.values())
    # In half precision, the sum can overflow where the mean does not.
    total = losses.sum(dtype=torch.promote_types(losses.dtype, torch.float32))
    return (total / losses.numel()).to(losses.dtype)


def mean_gradient_as_sum(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    arguments = named_arguments(op, args, kwargs)
    if not any(hasattr(each, "dim") for spec in _specs_of_mean(op, arguments) for each in spec.placements):
        return NotImplemented
    if _stock_has_sound_plan(op, args, kwargs):
        return NotImplemented
    count = math.prod(torch.broadcast_shapes(arguments["self"].shape, arguments["target"].shape))
    return op(*{**arguments, "grad_output": arguments["grad_output"] / count, "reduction": SUM_REDUCTION}.values())


def _stock_has_sound_plan(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    schema = DTensor._op_dispatcher.unwrap_to_op_info(op, args, kwargs).schema
    return (_can_be_derived.__wrapped__ if _are_we_tracing() else _can_be_derived)(schema)


@functools.lru_cache(maxsize=1024)
def _can_be_derived(schema: OpSchema) -> bool:
    """A call that is rerouted has no cached plan, and asks this every time."""
    return derived_strategy(schema) is not None


def _specs_of_mean(op: torch._ops.OpOverload, arguments: dict[str, Any]) -> list[DTensorSpec]:
    if arguments["reduction"] != MEAN_REDUCTION or has_users_strategy(op):
        return []
    return [value._spec for value in arguments.values() if isinstance(value, DTensor)]


def _is_uneven(spec: DTensorSpec, mesh_dim: int) -> bool:
    dim = sharded_dim(spec, mesh_dim)
    return dim is not None and not has_equal_shards(spec, dim)
