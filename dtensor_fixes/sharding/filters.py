"""Filters, by which `expand_to_full_mesh_op_strategy` leaves out candidates before it prices them."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from torch.distributed.tensor._api import DTensor

from dtensor_fixes.patching.ops import resolve_ops

# Whether a candidate is sound. Its last arguments are the specs of the inputs and of the results.
CandidateFilter: TypeAlias = Callable[..., bool]


def _both_filters(first: CandidateFilter | None, second: CandidateFilter) -> CandidateFilter:
    if first is None:
        return second
    return lambda *candidate: first(*candidate) and second(*candidate)


def filter_entries(is_sound: CandidateFilter, names: tuple[str, ...]) -> Iterator[tuple[dict[Any, Any], Any, Any]]:
    strategies = DTensor._op_dispatcher.sharding_propagator.op_single_dim_strategy_funcs
    for op in strategies.keys() & resolve_ops(names):
        combined = _both_filters(strategies[op].full_mesh_strategy_filter, is_sound)
        yield strategies, op, dataclasses.replace(strategies[op], full_mesh_strategy_filter=combined)
