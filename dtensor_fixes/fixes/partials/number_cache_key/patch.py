from collections.abc import Callable

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpInfo, OpSchema, OutputSharding

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.partials import IDEMPOTENT_REDUCTIONS, pending_reduction
from dtensor_fixes.sharding.plans import Plan, with_args

_NUMBERS = (int, float, complex)
_DTYPES_OF_NUMBERS = (torch.bool, torch.int64, torch.float64, torch.complex128)


def splits_scalar_unlike_number(plan: Plan, mesh_dim: int) -> bool:
    """A number that comes by this plan later can be split into a sum, and into nothing else."""
    return any(
        _is_keyed_like_number(given)
        and pending_reduction(used.placements[mesh_dim]) not in (None, "sum", *IDEMPOTENT_REDUCTIONS)
        for given, used in zip(plan.given, plan.used)
    )


def fitting_plan_to_scalars(schema: OpSchema, sharding: OutputSharding) -> Callable[..., OpSchema] | None:
    """A number can stand for a tensor only in binary ops."""
    for argument, value in zip(
        schema.op._schema.arguments[:2], schema.args_schema if sharding.needs_redistribute else ()
    ):
        is_scalar = isinstance(value, _NUMBERS) or (isinstance(value, DTensorSpec) and _is_keyed_like_number(value))
        if is_scalar and isinstance(argument.type, torch.TensorType):
            return _fit_operands
    return None


def _fit_operands(op_info: OpInfo, planned: OpSchema) -> OpSchema:
    if op_info.args_tree_spec is None:
        for position in range(min(len(op_info.flat_args_schema), len(planned.args_schema), 2)):
            planned = _fit_operand(op_info, planned, position)
    return planned


def _fit_operand(op_info: OpInfo, schema: OpSchema, position: int) -> OpSchema:
    """A scalar tensor with a number's plan stays as it is, and a number with a tensor's plan is split like that."""
    given, planned = op_info.flat_args_schema[position], schema.args_schema[position]
    if isinstance(planned, _NUMBERS) and isinstance(given, DTensorSpec):
        note_effect("number-cache-key", schema.op, "a scalar tensor takes a number's plan")
        return with_args(schema, (*schema.args_schema[:position], given, *schema.args_schema[position + 1 :]))
    if isinstance(given, _NUMBERS) and isinstance(planned, DTensorSpec):
        summed = [dim for dim, placement in enumerate(planned.placements) if pending_reduction(placement) == "sum"]
        if summed:
            note_effect("number-cache-key", schema.op, "a number takes a scalar tensor's plan, and counts on one rank")
        if any(planned.mesh.get_local_rank(mesh_dim) != 0 for mesh_dim in summed):
            args = op_info.flat_args_schema
            op_info.flat_args_schema = [*args[:position], type(given)(0), *args[position + 1 :]]
    return schema


def _is_keyed_like_number(spec: DTensorSpec) -> bool:
    return spec.ndim == 0 and spec.is_replicated() and spec.tensor_meta.dtype in _DTYPES_OF_NUMBERS
