"""Expands a strategy that is written for one mesh dimension to the whole mesh, and registers it.

It goes into the table that `register_sharding` writes to, so that a user's own strategy still wins. Torch's table of
single-dim strategies is searched before that one, and would hide theirs.
"""

import functools
import importlib.util
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OpStrategy, RuntimeSchemaInfo, TupleStrategy
from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy
from torch.distributed.tensor.placement_types import Placement, Replicate, Shard, _StridedShard

from dtensor_fixes.geometry import is_known
from dtensor_fixes.patching.ops import resolve_ops
from dtensor_fixes.sharding.plans import named_arguments, specs_in
from dtensor_fixes.sharding.refusals import plan_where_stock_refuses

_DECOMPOSITIONS = "torch.distributed.tensor._decompositions"

# An op's arguments by their names in its schema, defaults included, with a `DTensorSpec` for each tensor.
Arguments = Mapping[str, Any]


class Option(NamedTuple):
    """One way to run an op on local tensors. An input that is not named is replicated.

    A `Shard` stands for a `_StridedShard` too, so it must not matter which rows of that dimension a rank holds.
    """

    results: Placement | tuple[Placement, ...]  # a single placement holds for every result
    inputs: Mapping[str, Placement]


SingleDimStrategy = Callable[[Arguments], Iterable[Option]]
Entries = Iterator[tuple[dict[Any, Any], Any, Any]]


def tensors_among(arguments: Arguments) -> dict[str, DTensorSpec]:
    return {name: value for name, value in arguments.items() if isinstance(value, DTensorSpec)}


def broadcast_shards(tensors: Mapping[str, DTensorSpec]) -> Iterator[tuple[int, dict[str, Placement]]]:
    """Each dimension of the broadcast shape, with the placements that shard the tensors along it."""
    ndim = max(spec.ndim for spec in tensors.values())
    for dim in range(ndim):
        shards: dict[str, Placement] = {}
        for name, spec in tensors.items():
            own_dim = dim - ndim + spec.ndim
            if own_dim >= 0 and not is_known(spec.shape[own_dim] == 1):
                shards[name] = Shard(own_dim)
        if shards:
            yield dim, shards


def strategy_entries(strategy: SingleDimStrategy, names: tuple[str, ...]) -> Entries:
    ops = [op for op in resolve_ops(names) if not has_users_strategy(op)]
    return _entries_for(functools.partial(expand_over_mesh, strategy), ops)


def missing_strategy_entries(strategy: SingleDimStrategy, names: tuple[str, ...]) -> Entries:
    ops = [op for op in resolve_ops(names) if not has_strategy(op)]
    return _entries_for(functools.partial(derive_or_expand, strategy), ops)


def has_strategy(op: torch._ops.OpOverload) -> bool:
    propagator = DTensor._op_dispatcher.sharding_propagator
    single_dim = getattr(propagator, "op_single_dim_strategy_funcs", ())
    return op in propagator.op_strategy_funcs or op in propagator.op_to_rules or op in single_dim


def has_missing_strategy(op: torch._ops.OpOverload) -> bool:
    """Whether a fix has given the op the strategy that stock lacks."""
    registered = DTensor._op_dispatcher.sharding_propagator.op_strategy_funcs.get(op)
    return getattr(registered, "func", None) is derive_or_expand


def has_users_strategy(op: torch._ops.OpOverload) -> bool:
    registered = DTensor._op_dispatcher.sharding_propagator.op_strategy_funcs.get(op)
    function = getattr(registered, "func", registered)
    is_torchs = getattr(function, "__module__", "").startswith("torch.distributed.tensor._ops")
    return function not in (None, expand_over_mesh, derive_or_expand) and not is_torchs


def schema_info_for(op: torch._ops.OpOverload) -> RuntimeSchemaInfo:
    """Keys an op's plans by its arguments from the first that can change a shape or a placement.

    Numbers before that one stay out, so that a learning rate does not fill the cache.
    """
    arguments = op._schema.arguments
    has_lists = any(str(each.type) in ("List[Tensor]", "List[Optional[Tensor]]") for each in arguments)
    unkeyed = (torch.TensorType, torch.NumberType, torch.FloatType)
    keyed = [
        position
        for position, argument in enumerate(arguments)
        if not isinstance(argument.type, unkeyed) and "Generator" not in str(argument.type)
    ]
    keywords = [arguments[position].name for position in keyed if arguments[position].kwarg_only]
    return RuntimeSchemaInfo(min(keyed, default=len(arguments)), keywords or None, needs_pytree=has_lists)


def derive_or_expand(strategy: SingleDimStrategy, op_schema: OpSchema) -> OpStrategy:
    """Programs count on the placements that stock gives, so a sound plan of its own is kept even if it gathers."""
    kwargs = {name: _as_specs(value) for name, value in op_schema.kwargs_schema.items()}
    with_specs = OpSchema(op_schema.op, tuple(_as_specs(op_schema.args_schema)), kwargs, op_schema.schema_info)
    if (derived := derived_strategy(with_specs)) is not None:
        return derived
    plan_where_stock_refuses(getattr(strategy, "fix_id", strategy.__name__))
    return expand_over_mesh(strategy, op_schema)


def derived_strategy(op_schema: OpSchema) -> OpStrategy | None:
    """What torch makes of the op's decomposition, if it plans by those."""
    propagator = DTensor._op_dispatcher.sharding_propagator
    if importlib.util.find_spec(_DECOMPOSITIONS) is None:
        return None
    deriver = importlib.import_module(_DECOMPOSITIONS).DecompShardingStrategy
    if not deriver.has_decomp(op_schema.op):
        return None
    derive = getattr(propagator, "decomp_strategy", deriver).propagate_strategy
    parameters, options = inspect.signature(deriver.propagate_strategy, follow_wrapped=True).parameters, {}
    if "sharding_prop" in parameters:
        options["sharding_prop"] = propagator
    if "output_tensor_meta" in parameters:
        options["output_tensor_meta"] = propagator._propagate_tensor_meta_non_cached(op_schema)
    try:
        return derive(op_schema, **options)
    except Exception:  # torch too takes any error here to mean that there is no strategy
        return None


def expand_over_mesh(strategy: SingleDimStrategy, op_schema: OpSchema) -> OpStrategy:
    args, kwargs = _as_specs(op_schema.args_schema), {k: _as_specs(v) for k, v in op_schema.kwargs_schema.items()}
    # Torch redistributes positional arguments only.
    if any(not spec.is_replicated() for spec in specs_in(list(kwargs.values()))):
        raise NotImplementedError(f"{op_schema.op} does not have a sharding strategy for a sharded keyword argument.")
    arguments = named_arguments(op_schema.op, args, kwargs)
    inputs = [name for name in list(arguments)[: len(args)] for _ in specs_in(arguments[name])]
    specs, num_results = specs_in(args), len(op_schema.op._schema.returns)
    # A backward op returns None for the gradients that its mask leaves out.
    wanted = arguments.get("output_mask") or [True] * num_results

    rows = []
    for results, placed in [Option(Replicate(), {}), *strategy(arguments)]:
        placements = results if isinstance(results, tuple) else (results,) * num_results
        row = [placement if is_wanted else None for placement, is_wanted in zip(placements, wanted)]
        rows += _for_each_kind_of_shard(row + [placed.get(name, Replicate()) for name in inputs], specs)
    without_kwargs = OpSchema(op_schema.op, op_schema.args_schema, {}, op_schema.schema_info)
    expanded = _expand_rows(specs[0].mesh, without_kwargs, rows, num_results)
    if op_schema.is_inplace_op():
        staying = [option for option in expanded.strategies if option.output_spec.placements == specs[0].placements]
        return OpStrategy(staying or expanded.strategies)
    return expanded


def _expand_rows(mesh: DeviceMesh, op_schema: OpSchema, rows: list[list[Any]], num_results: int) -> OpStrategy:
    if hasattr(DTensorSpec, "use_strided_shard_as_shard_order"):
        return expand_to_full_mesh_op_strategy(mesh, op_schema, rows, input_index=num_results)
    # Torch 2.10 asserts when it prices a move to strided shards that spell no order of mesh dimensions.
    return expand_to_full_mesh_op_strategy(
        mesh,
        op_schema,
        rows,
        input_index=num_results,
        is_valid_strategy_cb=lambda inputs, _: all(getattr(spec, "shard_order", ()) is not None for spec in inputs),
    )


def _entries_for(expanded: Callable[[OpSchema], OpStrategy], ops: list[torch._ops.OpOverload]) -> Entries:
    propagator = DTensor._op_dispatcher.sharding_propagator
    for op in ops:
        if not any(argument.is_out for argument in op._schema.arguments):
            yield propagator.op_strategy_funcs, op, expanded
            yield propagator.op_to_schema_info, op, schema_info_for(op)
            yield getattr(propagator, "op_single_dim_strategy_funcs", {}), op, None


def _as_specs(argument: Any) -> Any:
    """Strategies get each input wrapped in a strategy of one choice."""
    if isinstance(argument, OpStrategy):
        return argument.strategies[0].output_spec
    if isinstance(argument, TupleStrategy):
        return _as_specs(list(argument.children))
    return [_as_specs(item) for item in argument] if isinstance(argument, (list, tuple)) else argument


def _for_each_kind_of_shard(row: list[Any], specs: list[DTensorSpec]) -> list[list[Any]]:
    """`row` for each way in which the inputs are cut, so that nothing is sharded unless an input is."""
    if not any(isinstance(placement, Shard) for placement in row):
        return [row]
    placements = [placement for spec in specs for placement in spec.placements]
    factors = dict.fromkeys(p.split_factor for p in placements if isinstance(p, _StridedShard))
    rows = [[_StridedShard(p.dim, split_factor=n) if isinstance(p, Shard) else p for p in row] for n in factors]
    return [row, *rows] if any(type(placement) is Shard for placement in placements) else rows
