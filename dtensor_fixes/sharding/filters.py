"""Filters, by which `expand_to_full_mesh_op_strategy` leaves out candidates before it prices them."""

from collections.abc import Callable
from typing import Any, TypeAlias

from torch.distributed.tensor._dtensor_spec import DTensorSpec

# Whether a candidate is sound, from the specs of its inputs and of its results.
CandidateFilter: TypeAlias = Callable[[list[DTensorSpec], Any], bool]


def both_filters(first: CandidateFilter | None, second: CandidateFilter) -> CandidateFilter:
    if first is None:
        return second
    return lambda input_specs, output_specs: first(input_specs, output_specs) and second(input_specs, output_specs)
