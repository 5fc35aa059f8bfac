from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema
from torch.distributed.tensor.placement_types import Placement
from torch.utils._pytree import tree_leaves

Candidate = tuple[Placement | None]


def try_only_given(op_schema: OpSchema, mesh: DeviceMesh, candidate_placements: list[Candidate]) -> None:
    # Decompositions are traced on a mesh of one rank that has no process group.
    # A plan that redistributes is rejected there, whichever it is.
    if mesh.size() == 1 and not getattr(mesh, "_dim_group_names", None):
        candidate_placements = _given_or_replicated(op_schema, candidate_placements)


def _given_or_replicated(op_schema: OpSchema, candidates: list[Candidate]) -> list[Candidate]:
    """The candidates that leave the inputs as they are, or replicate them all."""
    leaves = tree_leaves((op_schema.args_schema, op_schema.kwargs_schema))
    given = [leaf.placements[0] for leaf in leaves if isinstance(leaf, DTensorSpec)]
    kept = []
    for candidate in candidates:
        placements = [placement for placement in candidate if placement is not None]
        is_replicated = all(placement.is_replicate() for placement in placements)
        if placements == given or is_replicated:
            kept.append(candidate)
    return kept
