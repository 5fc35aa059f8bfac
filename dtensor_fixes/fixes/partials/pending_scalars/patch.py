from collections.abc import Callable
from typing import Any

from torch.distributed.tensor._op_schema import OpInfo, OpSchema, OutputSharding
from torch.distributed.tensor.placement_types import Replicate

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.meeting import meet_before_collective
from dtensor_fixes.sharding.plans import reduced, with_args, with_placements


def reduce_before_reading(op_schema: OpSchema) -> OutputSharding:  # type: ignore[return]
    # The local value of a Partial is only this rank's term.
    if any(placement.is_partial() for placement in op_schema.args_spec[0].placements):
        note_effect("pending-scalars", "item", f"{op_schema.args_spec[0].placements} is reduced before it is read")
        return OutputSharding(None, with_args(op_schema, (reduced(op_schema.args_spec[0]),)), needs_redistribute=True)


def meeting_before_reading(schema: OpSchema, sharding: OutputSharding) -> Callable[..., OpSchema] | None:
    """People log on one rank, where a collective would hang."""
    if not sharding.needs_redistribute:
        return None
    [spec] = schema.args_spec
    pending = with_placements(spec, [own if own.is_partial() else Replicate() for own in spec.placements])

    def meet(op_info: OpInfo, planned: OpSchema) -> OpSchema:
        way_out = "For this rank's own term, read to_local()."
        meet_before_collective("pending-scalars", "reading a pending reduction", [pending], way_out)
        return planned

    return meet


def reduce_total_norm(total_norm: Any) -> None:
    # Clipping reduces the norm anyway. Done here, a single rank can log the result.
    if hasattr(total_norm, "placements") and any(placement.is_partial() for placement in total_norm.placements):
        total_norm = total_norm.redistribute(placements=[Replicate()] * total_norm.device_mesh.ndim)
