from torch.distributed.tensor._op_schema import OpSchema
from torch.distributed.tensor.placement_types import Partial, Placement, Replicate

from dtensor_fixes.patching.effects import note_effect

Candidates = list[tuple[Placement | None, ...]]


def sort_candidates(original: Candidates, op_schema: OpSchema) -> Candidates:
    return _in_one_order(original, op_schema)


def _in_one_order(combinations: Candidates, op_schema: OpSchema) -> Candidates:
    # A Partial's hash, and so the order of a set that holds one, differs between processes. Ties in cost go to the
    # first candidate, so all ranks need the same order.
    if any(isinstance(placement, Partial) for combination in combinations for placement in combination):
        note_effect("candidate-order", op_schema.op, "all ranks consider its placements in the same order")
        combinations.sort(key=lambda combination: list(map(_sort_key, combination)))
    return combinations


def _sort_key(placement: Placement | None) -> tuple[bool, bool, str]:
    """Shards come first, as they mostly do in a set."""
    return isinstance(placement, Partial), isinstance(placement, Replicate), str(placement)
