"""Expands a strategy that is written for one mesh dimension to the whole mesh, and registers it.

It goes into the table that `register_sharding` writes to, so that a user's own strategy still wins. Torch's table of
single-dim strategies is searched before that one, and would hide theirs.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._op_schema import OpSchema, OpStrategy, RuntimeSchemaInfo, TupleStrategy
from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy
from torch.distributed.tensor.placement_types import Placement, Replicate, Shard, _StridedShard

from dtensor_fixes.patching.ops import resolve_ops
from dtensor_fixes.sharding.plans import named_arguments, specs_in

# An op's arguments by their names in its schema, defaults included, with a `DTensorSpec` for each tensor.
Arguments = Mapping[str, Any]


class Option(NamedTuple):
    """One way to run an op on local tensors. An input that is not named is replicated.

    A `Shard` stands for a `_StridedShard` too, so it must not matter which rows of that dimension a rank holds.
    """

    results: Placement | tuple[Placement, ...]  # a single placement holds for every result
    inputs: Mapping[str, Placement]


SingleDimStrategy = Callable[[Arguments], Iterable[Option]]


def strategy_entries(strategy: SingleDimStrategy, names: tuple[str, ...]) -> Iterator[tuple[dict[Any, Any], Any, Any]]:
    propagator = DTensor._op_dispatcher.sharding_propagator
    expanded = functools.partial(expand_over_mesh, strategy)
    for op in resolve_ops(names):
        if _has_users_strategy(propagator, op):
            continue
        yield propagator.op_strategy_funcs, op, expanded
        yield propagator.op_to_schema_info, op, schema_info_for(op)
        yield getattr(propagator, "op_single_dim_strategy_funcs", {}), op, None


def schema_info_for(op: torch._ops.OpOverload) -> RuntimeSchemaInfo:
    """Keys an op's plans by all of its arguments, unless it is pointwise, where no number changes the plan."""
    arguments = op._schema.arguments
    has_lists = any(str(argument.type).startswith("List[") and "Tensor" in str(argument.type) for argument in arguments)
    if torch.Tag.pointwise in op.tags and not has_lists:
        return RuntimeSchemaInfo()
    keywords = [argument.name for argument in arguments if argument.kwarg_only]
    return RuntimeSchemaInfo(0, keywords or None, needs_pytree=has_lists)


def expand_over_mesh(strategy: SingleDimStrategy, op_schema: OpSchema) -> OpStrategy:
    args, kwargs = _as_specs(op_schema.args_schema), {k: _as_specs(v) for k, v in op_schema.kwargs_schema.items()}
    arguments = named_arguments(op_schema.op, args, kwargs)
    # Torch redistributes positional arguments only.
    positional = [argument.name for argument in op_schema.op._schema.arguments[: len(args)]]
    inputs = [name for name in positional for _ in specs_in(arguments[name])]
    specs, num_results = specs_in(args), len(op_schema.op._schema.returns)

    rows = []
    for results, placed in [Option(Replicate(), {}), *strategy(arguments)]:
        row = list(results) if isinstance(results, tuple) else [results] * num_results
        rows += _for_each_kind_of_shard(row + [placed.get(name, Replicate()) for name in inputs], specs)
    without_kwargs = OpSchema(op_schema.op, op_schema.args_schema, {}, op_schema.schema_info)
    expanded = expand_to_full_mesh_op_strategy(specs[0].mesh, without_kwargs, rows, input_index=num_results)
    if op_schema.is_inplace_op():
        staying = [option for option in expanded.strategies if option.output_spec.placements == specs[0].placements]
        return OpStrategy(staying or expanded.strategies)
    return expanded


def _has_users_strategy(propagator: Any, op: torch._ops.OpOverload) -> bool:
    registered = propagator.op_strategy_funcs.get(op)
    module = getattr(getattr(registered, "func", registered), "__module__", "")
    return registered is not None and not module.startswith("torch.distributed.tensor._ops")


def _as_specs(argument: Any) -> Any:
    """Strategies get each input wrapped in a strategy of one choice."""
    if isinstance(argument, OpStrategy):
        return argument.strategies[0].output_spec
    if isinstance(argument, TupleStrategy):
        return _as_specs(list(argument.children))
    return [_as_specs(item) for item in argument] if isinstance(argument, (list, tuple)) else argument


def _for_each_kind_of_shard(row: list[Placement], specs: list[Any]) -> list[list[Placement]]:
    """`row` for each way in which the inputs are cut, so that nothing is sharded unless an input is."""
    if not any(isinstance(placement, Shard) for placement in row):
        return [row]
    placements = [placement for spec in specs for placement in spec.placements]
    factors = dict.fromkeys(p.split_factor for p in placements if isinstance(p, _StridedShard))
    rows = [[_StridedShard(p.dim, split_factor=n) if isinstance(p, Shard) else p for p in row] for n in factors]
    return [row, *rows] if any(type(placement) is Shard for placement in placements) else rows
