import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpInfo, OpSchema

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.partials import IDEMPOTENT_REDUCTIONS, pending_reduction
from dtensor_fixes.sharding.plans import Plan, with_args

_DTYPES_OF_NUMBERS = (torch.bool, torch.int64, torch.float64, torch.complex128)


def splits_scalar(plan: Plan, mesh_dim: int) -> bool:
    return any(
        _is_keyed_like_number(given)
        and pending_reduction(used.placements[mesh_dim]) not in (None, *IDEMPOTENT_REDUCTIONS)
        for given, used in zip(plan.given, plan.used)
    )


def keeping_scalars_in_place(redistribute_args: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(redistribute_args)
    def redistribute_local_args(op_info: OpInfo, suggested_input_schema: OpSchema, *args: Any) -> None:
        given, planned = op_info.flat_args_schema, suggested_input_schema.args_schema
        # A number can stand for a tensor only in binary ops.
        for position in range(min(len(planned), 2) if op_info.args_tree_spec is None else 0):
            if isinstance(planned[position], (int, float, complex)) and isinstance(given[position], DTensorSpec):
                note_effect("number-cache-key", suggested_input_schema.op, "a scalar tensor takes a number's plan")
                with_scalar = (*planned[:position], given[position], *planned[position + 1 :])
                suggested_input_schema = with_args(suggested_input_schema, with_scalar)
        redistribute_args(op_info, suggested_input_schema, *args)

    return redistribute_local_args


def _is_keyed_like_number(spec: DTensorSpec) -> bool:
    return spec.ndim == 0 and spec.is_replicated() and spec.tensor_meta.dtype in _DTYPES_OF_NUMBERS
