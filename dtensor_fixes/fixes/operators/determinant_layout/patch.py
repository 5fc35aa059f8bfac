from collections.abc import Callable

import torch
from torch._prims_common import is_contiguous
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.strides import laying_out


def factoring_in_reported_layout(schema: OpSchema, sharding: OutputSharding) -> Callable[..., None]:
    [matrices] = schema.args_schema
    is_reported_contiguous = is_contiguous(torch.empty_strided(matrices.shape, matrices.stride, device="meta"))

    def arrange(local: torch.Tensor, spec: DTensorSpec) -> torch.Tensor:
        if local.is_contiguous() == is_reported_contiguous:
            return local
        note_effect("determinant-layout", schema.op, "the local matrices are copied into the reported layout")
        return local.contiguous() if is_reported_contiguous else local.mT.contiguous().mT

    return laying_out(arrange)
