from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._op_schema import OpSchema, OpSpec, OpStrategy
from torch.distributed.tensor._sharding_prop import _select_min_cost_strategy
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from dtensor_fixes.sharding.effects import note_dropped
from dtensor_fixes.sharding.partials import pending_reduction
from dtensor_fixes.sharding.plans import named_arguments, specs_in, with_specs
from dtensor_fixes.sharding.shard_sizes import has_equal_shards, local_shape, sharded_dim
from dtensor_fixes.sharding.strategies import has_missing_strategy, has_strategy

_NUMBER_TYPES = (torch.NumberType, torch.FloatType, torch.TensorType)


class NumbersUsed(TorchDispatchMode):
    """Decomposes as sharding propagation does, and lists the numbers that take part in the arithmetic."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in decomposition_table and (has_missing_strategy(func) or not has_strategy(func)):
            with self:
                return decomposition_table[func](*args, **kwargs)
        for argument, value in zip(func._schema.arguments, named_arguments(func, args, kwargs).values()):
            if isinstance(argument.type, _NUMBER_TYPES) and isinstance(value, (int, float)):
                self.numbers.append(repr(value))  # as text, so that a NaN equals itself
        return func(*args, **kwargs)


def check_local_sizes(original: OpStrategy, op_schema: OpSchema) -> OpStrategy | None:
    return _with_sound_choice(op_schema, original)


def _with_sound_choice(op_schema: OpSchema, strategy: OpStrategy | None) -> OpStrategy | None:
    """Drops the cheapest candidate until it is one that local tensors can run. Tracing them all would be slow."""
    while strategy is not None and strategy.strategies:
        cheapest = _select_min_cost_strategy(strategy, op_schema)
        if not _depends_on_local_size(op_schema, cheapest):
            return strategy
        note_dropped("decomposition-sizes", op_schema.op, cheapest.input_specs, "it would read a shard's size")
        if has_missing_strategy(op_schema.op):
            break  # that one can keep the inputs sharded
        strategy = OpStrategy([candidate for candidate in strategy.strategies if candidate is not cheapest])
    return None


def _depends_on_local_size(op_schema: OpSchema, candidate: OpSpec) -> bool:
    given, outputs = specs_in(op_schema.args_schema), specs_in(candidate.output_specs)
    inputs = [used.shallow_copy_with_tensor_meta(spec.tensor_meta) for spec, used in zip(given, candidate.input_specs)]
    if not inputs or not outputs:
        return False
    mesh = inputs[0].mesh
    is_sharded, is_even = False, True
    for mesh_dim in range(mesh.ndim):
        shards = [(spec, dim) for spec in inputs if (dim := sharded_dim(spec, mesh_dim)) is not None]
        if shards and mesh.size(mesh_dim) > 1:
            is_sharded = True
            if not all(has_equal_shards(spec, dim) for spec, dim in shards):
                is_even = False
                if any(pending_reduction(spec.placements[mesh_dim]) == "avg" for spec in outputs):
                    return True
    if not is_sharded:
        return False
    # With symbolic sizes, tracing again would add guards. Their examples show the same faults.
    inputs = [_with_example_sizes(spec) for spec in inputs]
    if any(None in spec.shape for spec in inputs) or any(map(_is_symbolic, tree_leaves(op_schema.args_schema))):
        return has_missing_strategy(op_schema.op)
    # All ranks ask about the same ranks, so that they decide alike.
    corners = [[0] * mesh.ndim] if is_even else [[0] * mesh.ndim, [ranks - 1 for ranks in mesh.shape]]
    numbers, results = _trace(op_schema, inputs, None)
    outputs = [
        spec.shallow_copy_with_tensor_meta(TensorMeta(result.shape, result.stride(), result.dtype))
        for spec, result in zip(outputs, results)
    ]
    for corner in corners:
        try:
            local_numbers, local_results = _trace(op_schema, inputs, corner)
        except (RuntimeError, IndexError, ValueError, AssertionError, ZeroDivisionError):
            return True  # the op refuses that rank's local tensors
        shapes = [list(result.shape) for result in local_results]
        if local_numbers != numbers or shapes != [local_shape(spec, corner) for spec in outputs]:
            return True
    return False


def _with_example_sizes(spec: DTensorSpec) -> DTensorSpec:
    """A size that depends on data has no example, and becomes None."""
    shape = tuple(size.node.hint if _is_symbolic(size) else size for size in spec.shape)
    return spec.shallow_copy_with_tensor_meta(spec.tensor_meta._replace(shape=shape))


def _is_symbolic(value: object) -> bool:
    return isinstance(value, (torch.SymInt, torch.SymFloat))


def _trace(
    op_schema: OpSchema, inputs: list[DTensorSpec], coordinate: list[int] | None
) -> tuple[list[str], list[torch.Tensor]]:
    """The numbers that the op uses and its meta results, for the rank at `coordinate` or for whole tensors."""

    def empty(spec: DTensorSpec) -> torch.Tensor:
        shape = spec.shape if coordinate is None else local_shape(spec, coordinate)
        return torch.empty(shape, dtype=spec.tensor_meta.dtype, device="meta")

    specs = with_specs(op_schema.args_schema, inputs), op_schema.kwargs_schema
    with _disable_current_modes():
        args, kwargs = tree_map_only(DTensorSpec, empty, specs, is_leaf=lambda each: isinstance(each, DTensorSpec))
        with NumbersUsed() as mode:
            results = tree_leaves(op_schema.op(*args, **kwargs))
    return mode.numbers, [each for each in results if isinstance(each, torch.Tensor)]
