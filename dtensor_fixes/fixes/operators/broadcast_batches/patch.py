from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema

from dtensor_fixes.geometry import is_known
from dtensor_fixes.sharding.effects import note_dropped
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.shard_sizes import sharded_dim


def batches_line_up(mesh: DeviceMesh, op_schema: OpSchema, input_specs: list[DTensorSpec], output_specs: Any) -> bool:
    result = output_specs[0] if isinstance(output_specs, tuple) else output_specs
    for mesh_dim in range(mesh.ndim):
        if not _lines_up(op_schema.op, input_specs, result, mesh_dim):
            note_dropped("broadcast-batches", op_schema.op, input_specs, "batches that do not line up are not sharded")
            return False
    return True


def pairs_other_batches(plan: Plan, mesh_dim: int) -> bool:
    return not _lines_up(plan.schema.op, plan.used, plan.outputs[0], mesh_dim)


def _lines_up(op: torch._ops.OpOverload, operands: Sequence[DTensorSpec], result: DTensorSpec, mesh_dim: int) -> bool:
    """Whether the operands are sharded along the dimension that broadcasting pairs with the result's, or lack it."""
    batches = _broadcast_batches(op, operands)
    if not batches or result.mesh.size(mesh_dim) == 1 or (result_dim := sharded_dim(result, mesh_dim)) is None:
        return True
    from_the_right = max(map(len, batches)) - result_dim
    lengths = []
    for batch, operand in zip(batches, operands):
        dim = len(batch) - from_the_right
        if (cut := sharded_dim(operand, mesh_dim)) is not None:
            if cut != dim:
                return False
            lengths.append(batch[dim])
        elif dim >= 0 and not is_known(batch[dim] == 1):
            return False
    return not any(is_known(length != lengths[0]) for length in lengths)


def _broadcast_batches(op: torch._ops.OpOverload, operands: Sequence[DTensorSpec]) -> list[torch.Size]:
    """The batch shape of each operand, for an op that broadcasts them."""
    ops = torch.ops.aten
    if op.overloadpacket is ops.linalg_cross:
        return [spec.shape for spec in operands[:2]]
    if op.overloadpacket in (ops.linalg_ldl_solve, ops.linalg_lu_solve):
        factors, pivots, sides = operands[:3]
        return [factors.shape[:-2], pivots.shape[:-1], sides.shape[:-2]]
    if op.overloadpacket in (ops.cholesky_solve, ops.linalg_solve_triangular, ops.triangular_solve):
        return [spec.shape[:-2] for spec in operands[:2]]
    if op.overloadpacket is ops._linalg_solve_ex:
        matrices, sides = (spec.shape for spec in operands[:2])
        are_vectors = len(sides) == len(matrices) - 1 and all(is_known(a == b) for a, b in zip(sides, matrices))
        return [matrices[:-2], sides[:-1] if are_vectors else sides[:-2]]
    return []
