from typing import Any

import torch
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._redistribute import redistribute_local_tensor

from dtensor_fixes.patching.effects import note_effect


def factor_in_reported_layout(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    [matrices], dispatcher = args, DTensor._op_dispatcher
    op_info = dispatcher.unwrap_to_op_info(op, args, kwargs)
    dispatcher.sharding_propagator.propagate(op_info)
    sharding, local = op_info.output_sharding, matrices._local_tensor
    if matrices.device_mesh.get_coordinate() is None:
        results = [local.new_empty(0, dtype=spec.tensor_meta.dtype) for spec in sharding.output_spec]
        return dispatcher.wrap(tuple(results), sharding.output_spec)
    if sharding.needs_redistribute:
        local = redistribute_local_tensor(local, matrices._spec, sharding.redistribute_schema.args_schema[0])
    if local.is_contiguous() != matrices.is_contiguous():
        note_effect("determinant-layout", op, "the local matrices are copied into the layout that the DTensor reports")
        local = local.contiguous() if matrices.is_contiguous() else local.mT.contiguous().mT
    return dispatcher.wrap(op(local), sharding.output_spec)
