import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from dtensor_fixes.geometry import is_known
from dtensor_fixes.patching.record import aten
from dtensor_fixes.sharding.effects import note_if_sharded
from dtensor_fixes.sharding.strategy_tables import strategy_tables

_SOLVERS = aten("""
    cholesky_solve linalg_ldl_solve linalg_lu_solve linalg_solve_triangular triangular_solve _linalg_solve_ex
""")


def lining_up_systems(strategy: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(strategy)
    def single_dim_strategy(op: torch._ops.OpOverload, args_schema: Any, kwargs_schema: Any) -> Any:
        rows = strategy(op, args_schema, kwargs_schema)
        if batches := _broadcast_batches(op, args_schema):
            return _rows_that_line_up(op, rows, batches)
        return rows

    return single_dim_strategy


def lining_up_vectors(strategy: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(strategy)
    def single_dim_strategy(op: torch._ops.OpOverload, args_schema: Any, kwargs_schema: Any) -> Any:
        rows = strategy(op, args_schema, kwargs_schema)
        return _rows_that_line_up(op, rows, [meta.shape for meta in args_schema[:2]])

    return single_dim_strategy


def _broadcast_batches(op: torch._ops.OpOverload, args_schema: Sequence[Any]) -> list[torch.Size]:
    """The batch shape of each operand, for an op that broadcasts them."""
    ops = torch.ops.aten
    if op.overloadpacket in (ops.linalg_ldl_solve, ops.linalg_lu_solve):
        factors, pivots, sides = args_schema[:3]
        return [factors.shape[:-2], pivots.shape[:-1], sides.shape[:-2]]
    if op.overloadpacket in (ops.cholesky_solve, ops.linalg_solve_triangular, ops.triangular_solve):
        return [meta.shape[:-2] for meta in args_schema[:2]]
    if op.overloadpacket is ops._linalg_solve_ex:
        matrices, sides = (meta.shape for meta in args_schema[:2])
        are_vectors = len(sides) == len(matrices) - 1 and all(is_known(a == b) for a, b in zip(sides, matrices))
        return [matrices[:-2], sides[:-1] if are_vectors else sides[:-2]]
    return []


def _rows_that_line_up(op: torch._ops.OpOverload, rows: list[list[Any]], batches: list[torch.Size]) -> list[list[Any]]:
    for row in rows:
        if not _lines_up(row, batches):
            note_if_sharded("broadcast-batches", op, [row[0].dim], "batches that do not line up are not sharded")
    return [row for row in rows if _lines_up(row, batches)]


def _lines_up(row: list[Any], batches: list[torch.Size]) -> bool:
    """Whether the operands are sharded along the dimension that broadcasting pairs with the result's, or lack it."""
    if not hasattr(row[0], "dim"):
        return True
    from_the_right = max(map(len, batches)) - row[0].dim
    lengths = []
    for batch, placement in zip(batches, row[-len(batches) :]):
        dim = len(batch) - from_the_right
        if hasattr(placement, "dim"):
            if placement.dim != dim:
                return False
            lengths.append(batch[dim])
        elif dim >= 0 and not is_known(batch[dim] == 1):
            return False
    return not any(is_known(length != lengths[0]) for length in lengths)


def solver_tables() -> list[Any]:
    return strategy_tables(_SOLVERS)


def cross_tables() -> list[Any]:
    return strategy_tables(aten("linalg_cross"))
