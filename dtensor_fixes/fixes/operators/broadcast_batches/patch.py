from collections.abc import Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema

from dtensor_fixes.geometry import is_known
from dtensor_fixes.sharding.effects import note_dropped
from dtensor_fixes.sharding.plans import Plan

aten = torch.ops.aten


def batches_line_up(mesh: DeviceMesh, op_schema: OpSchema, input_specs: list[DTensorSpec], output_specs: Any) -> bool:
    result = output_specs[0] if isinstance(output_specs, tuple) else output_specs
    batches = _batch_shapes(op_schema.op, [spec.shape for spec in input_specs])
    line_up = all(_lines_up(batches, input_specs, result, i) for i in range(mesh.ndim))
    if not line_up:
        note_dropped("broadcast-batches", op_schema.op, input_specs, "batches that do not line up are not sharded")
    return line_up


def pairs_other_batches(plan: Plan, mesh_dim: int) -> bool:
    batches = _batch_shapes(plan.schema.op, [spec.shape for spec in plan.used])
    return not _lines_up(batches, plan.used, plan.outputs[0], mesh_dim)


def _lines_up(batches: list[torch.Size], operands: Sequence[DTensorSpec], result: DTensorSpec, mesh_dim: int) -> bool:
    """Whether each operand is sharded where broadcasting pairs it with the result."""
    result_dim = getattr(result.placements[mesh_dim], "dim", None)
    if not batches or result_dim is None or result.mesh.size(mesh_dim) == 1:
        return True
    lengths = []
    for batch, operand in zip(batches, operands):
        dim = result_dim + len(batch) - max(map(len, batches))
        shard_dim = getattr(operand.placements[mesh_dim], "dim", None)
        if shard_dim == dim:
            lengths.append(batch[dim])
        elif shard_dim is not None or (dim >= 0 and not is_known(batch[dim] == 1)):
            return False
    return not any(is_known(length != lengths[0]) for length in lengths)


def _batch_shapes(op: OpOverload, shapes: list[torch.Size]) -> list[torch.Size]:
    """Those of the operands that broadcast, if the op has any."""
    packet = op.overloadpacket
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
