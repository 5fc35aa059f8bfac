import functools
from collections.abc import Callable

from torch.distributed.tensor._op_schema import OpSchema
from torch.distributed.tensor.placement_types import Partial, Placement, Replicate

from dtensor_fixes.patching.effects import note_effect

Candidates = list[tuple[Placement | None, ...]]


def in_one_order(list_candidates: Callable[[OpSchema], Candidates]) -> Callable[[OpSchema], Candidates]:
    @functools.wraps(list_candidates)
    def _get_candidate_placements(op_schema: OpSchema) -> Candidates:
        combinations = list_candidates(op_schema)
        # A Partial's hash, and so the order of a set that holds one, differs between processes. Ties in cost go to
        # the first candidate, so all ranks need the same order.
        if any(isinstance(placement, Partial) for each in combinations for placement in each):
            note_effect("candidate-order", op_schema.op, "all ranks consider its placements in the same order")
            combinations.sort(key=lambda each: [_sort_key(placement) for placement in each])
        return combinations

    return _get_candidate_placements


def _sort_key(placement: Placement | None) -> tuple[bool, bool, str]:
    """Shards come first, as they mostly do in a set."""
    return isinstance(placement, Partial), isinstance(placement, Replicate), str(placement)
