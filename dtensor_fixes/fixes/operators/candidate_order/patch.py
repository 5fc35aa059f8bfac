from collections.abc import Callable

from torch.distributed.tensor._op_schema import OpSchema
from torch.distributed.tensor.placement_types import Placement

from dtensor_fixes.patching.effects import note_effect


def sort_options(
    original: Callable[[], None], op_schema: OpSchema, options: set[Placement], candidates: list[list[Placement]]
) -> None:
    if any(p.is_partial() for p in options):
        note_effect("candidate-order", op_schema.op, "all ranks consider its placements in the same order")
        # A Partial's hash differs between processes, and ties in cost go
        # to the first candidate, so the ranks need a common order.
        candidates.append(sorted(options, key=lambda p: (p.is_partial(), p.is_replicate(), str(p))))
    else:
        original()
