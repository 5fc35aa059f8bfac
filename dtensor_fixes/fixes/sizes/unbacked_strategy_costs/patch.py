from collections.abc import Iterable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from dtensor_fixes.patching.effects import note_effect

# The same on every rank, so that all of them pick the same collectives.
_TYPICAL_SIZE = 8192


def estimate(original: Iterable[Any]) -> Iterable[Any]:
    # Costs that depend on an unbacked size cannot be ordered.
    return map(_at_typical_size, original)


def _at_typical_size(cost: Any) -> Any:
    if not isinstance(cost, torch.SymFloat) or not free_unbacked_symbols(cost):
        return cost
    note_effect(
        "unbacked-strategy-costs", "sharding propagation", "a strategy is chosen by estimates of data-dependent sizes"
    )
    typical = cost.node.expr.subs(dict.fromkeys(free_unbacked_symbols(cost), _TYPICAL_SIZE))
    return float(cost.node.shape_env.size_hint(typical))
