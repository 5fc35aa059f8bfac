from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from dtensor_fixes.sharding.partials import pending_reduction
from dtensor_fixes.sharding.plans import Plan, named_arguments, specs_in, with_specs
from dtensor_fixes.sharding.shard_sizes import has_equal_shards, local_shape, sharded_dim
from dtensor_fixes.sharding.strategies import has_strategy

_NUMBER_TYPES = (torch.NumberType, torch.FloatType, torch.TensorType)


class NumbersUsed(TorchDispatchMode):
    """Decomposes as sharding propagation does, and lists the numbers that take part in the arithmetic."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in decomposition_table and not has_strategy(func):
            with self:
                return decomposition_table[func](*args, **kwargs)
        for argument, value in zip(func._schema.arguments, named_arguments(func, args, kwargs).values()):
            if isinstance(argument.type, _NUMBER_TYPES) and isinstance(value, (int, float)):
                self.numbers.append(repr(value))  # as text, so that a NaN equals itself
        return func(*args, **kwargs)


def depends_on_local_size(plan: Plan, mesh_dim: int) -> bool:
    mesh = plan.used[0].mesh
    if mesh.size(mesh_dim) == 1:
        return False
    shards = [(spec, dim) for spec in plan.used if (dim := sharded_dim(spec, mesh_dim)) is not None]
    if not shards or len(plan.used) != len(specs_in(plan.schema.args_schema)):
        return False
    is_even = all(has_equal_shards(spec, dim) for spec, dim in shards)
    if not is_even and any(pending_reduction(spec.placements[mesh_dim]) == "avg" for spec in plan.outputs):
        return True
    if not all(isinstance(size, int) for spec in plan.used for size in spec.shape):
        return False  # tracing again would put guards on the sizes
    # All ranks ask about the same ranks, so that they decide alike.
    corners = [[0] * mesh.ndim] if is_even else [[0] * mesh.ndim, [ranks - 1 for ranks in mesh.shape]]
    numbers, _ = _trace(plan, None)
    for corner in corners:
        try:
            traced = _trace(plan, corner)
        except (RuntimeError, IndexError, ValueError, AssertionError, ZeroDivisionError):
            return True  # the op refuses that rank's local tensors
        if traced != (numbers, [local_shape(spec, corner) for spec in plan.outputs]):
            return True
    return False


def _trace(plan: Plan, coordinate: list[int] | None) -> tuple[list[str], list[list[int]]]:
    """The numbers that the op uses and the shapes of its results, for the rank at `coordinate` or for whole tensors."""

    def empty(spec: DTensorSpec) -> torch.Tensor:
        shape = spec.shape if coordinate is None else local_shape(spec, coordinate)
        return torch.empty(shape, dtype=spec.tensor_meta.dtype, device="meta")

    inputs = with_specs(plan.schema.args_schema, plan.used), plan.schema.kwargs_schema
    with _disable_current_modes():
        args, kwargs = tree_map_only(DTensorSpec, empty, inputs, is_leaf=lambda each: isinstance(each, DTensorSpec))
        with NumbersUsed() as mode:
            results = tree_leaves(plan.schema.op(*args, **kwargs))
    return mode.numbers, [list(each.shape) for each in results if isinstance(each, torch.Tensor)]
