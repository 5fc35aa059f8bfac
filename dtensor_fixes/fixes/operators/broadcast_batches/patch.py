import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema

from dtensor_fixes.geometry import is_known
from dtensor_fixes.sharding.effects import note_dropped
from dtensor_fixes.sharding.plans import Plan

aten = torch.ops.aten


def _batches_line_up(
    mesh: DeviceMesh,
    op_schema: OpSchema,
    input_specs: list[DTensorSpec],
    output_specs: DTensorSpec | tuple[DTensorSpec | None, ...],
) -> bool:
    batches = _batch_shapes(op_schema, [spec.shape for spec in input_specs])
    result = output_specs[0] if isinstance(output_specs, tuple) else output_specs
    for mesh_dim in range(mesh.ndim):
        if batches and not _lines_up(batches, input_specs, result, mesh_dim):
            note_dropped("broadcast-batches", op_schema.op, input_specs, "batches that do not line up are not sharded")
            return False
    return True


def pairs_other_batches(plan: Plan, mesh_dim: int) -> bool:
    batches = _batch_shapes(plan.schema, [spec.shape for spec in plan.used])
    return bool(batches) and not _lines_up(batches, plan.used, plan.outputs[0], mesh_dim)


def _lines_up(batches: list[torch.Size], specs: list[DTensorSpec], out: DTensorSpec, mesh_dim: int) -> bool:
    """Whether each operand is sharded where broadcasting pairs it with the result."""
    out_dim = getattr(out.placements[mesh_dim], "dim", None)
    if out_dim is None or out.mesh.size(mesh_dim) == 1:
        return True
    lengths = []
    for batch, spec in zip(batches, specs):
        # Broadcasting aligns from the right, so dim < 0 if the operand lacks it.
        dim = out_dim + len(batch) - max(map(len, batches))
        shard_dim = getattr(spec.placements[mesh_dim], "dim", None)
        if shard_dim == dim:
            lengths.append(batch[dim])
        elif shard_dim is not None:
            return False
        elif dim >= 0 and not is_known(batch[dim] == 1):
            return False  # a whole operand fits only if it is broadcast along dim
    return not any(is_known(length != lengths[0]) for length in lengths)


def _batch_shapes(op_schema: OpSchema, shapes: list[torch.Size]) -> list[torch.Size]:
    """The batch shape of each operand, or none if the op does not broadcast."""
    packet = op_schema.op.overloadpacket
    if packet is aten.linalg_cross:
        return shapes[:2]
    if packet in (aten.linalg_ldl_solve, aten.linalg_lu_solve):
        return [shapes[0][:-2], shapes[1][:-1], shapes[2][:-2]]
    if packet in (aten.cholesky_solve, aten.linalg_solve_triangular, aten.triangular_solve):
        return [shapes[0][:-2], shapes[1][:-2]]
    if packet is aten._linalg_solve_ex:
        A, B = shapes[:2]
        is_vector = len(B) == len(A) - 1 and all(is_known(a == b) for a, b in zip(A, B))
        return [A[:-2], B[:-1] if is_vector else B[:-2]]
    return []
