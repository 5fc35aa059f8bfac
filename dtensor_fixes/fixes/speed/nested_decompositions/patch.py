from typing import Any

from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._op_schema import OpSchema

from dtensor_fixes.sharding.plans import specs_in


def try_only_given(op_schema: OpSchema, mesh: DeviceMesh, candidate_placements: list[Any]) -> None:
    # Only the mesh that decompositions are traced on has no process group.
    # A plan that redistributes is rejected there, whichever it is.
    if mesh.size() == 1 and not getattr(mesh, "_dim_group_names", None):
        candidate_placements = _given_or_replicated(op_schema, candidate_placements)


def _given_or_replicated(op_schema: OpSchema, candidates: list[Any]) -> list[Any]:
    given = [spec.placements[0] for spec in specs_in([op_schema.args_schema, list(op_schema.kwargs_schema.values())])]
    kept = []
    for candidate in candidates:
        placements = [placement for placement in candidate if placement is not None]
        if placements == given or all(placement.is_replicate() for placement in placements):
            kept.append(candidate)
    return kept
