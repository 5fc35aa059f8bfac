import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor._op_schema import OpSpec, OpStrategy
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from dtensor_fixes.patching.effects import note_effect

Select = Callable[..., OpSpec]

# The same on every rank, so that all of them pick the same collectives.
_TYPICAL_SIZE = 8192


def selecting_by_estimates(original: Select) -> Select:
    @functools.wraps(original)
    def _select_min_cost_strategy(strategy: OpStrategy, *args: Any, **kwargs: Any) -> OpSpec:
        return _select_by_estimates(original, strategy, *args, **kwargs)

    return _select_min_cost_strategy


def method_selecting_by_estimates(original: Select) -> Select:
    @functools.wraps(original)
    def _select_strategy(self: Any, strategy: OpStrategy, *args: Any, **kwargs: Any) -> OpSpec:
        return _select_by_estimates(functools.partial(original, self), strategy, *args, **kwargs)

    return _select_strategy


def _select_by_estimates(select: Select, strategy: OpStrategy, *args: Any, **kwargs: Any) -> OpSpec:
    costs = (cost for option in strategy.strategies for row in option.redistribute_cost or () for cost in row)
    if not any(map(_depends_on_data, costs)):
        return select(strategy, *args, **kwargs)
    note_effect(
        "unbacked-strategy-costs", "sharding propagation", "a strategy is chosen by estimates of data-dependent sizes"
    )
    estimated = list(map(copy.copy, strategy.strategies))
    for option in estimated:
        option.redistribute_cost = [list(map(_estimate, row)) for row in option.redistribute_cost]
    return select(OpStrategy(estimated), *args, **kwargs)


def _depends_on_data(cost: float | torch.SymFloat) -> bool:
    return isinstance(cost, torch.SymFloat) and bool(free_unbacked_symbols(cost))


def _estimate(cost: Any) -> Any:
    if not _depends_on_data(cost):
        return cost
    typical = cost.node.expr.subs(dict.fromkeys(free_unbacked_symbols(cost), _TYPICAL_SIZE))
    return float(cost.node.shape_env.size_hint(typical))
