import dataclasses
from collections.abc import Callable

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding, RuntimeSchemaInfo
from torch.distributed.tensor.placement_types import Replicate

from dtensor_fixes.geometry import is_known
from dtensor_fixes.sharding.effects import note_step
from dtensor_fixes.sharding.plans import (
    local_schema,
    named_arguments,
    starting_from,
    with_args,
    with_placements,
)
from dtensor_fixes.sharding.shard_sizes import sharded_dims

_BY_BATCH_AND_HEAD = ("grad_out", "grad_out_", "query", "key", "value", "logsumexp")


def plan_like_forward(propagate: Callable[[OpSchema], OutputSharding], schema: OpSchema) -> OutputSharding:
    sharding = propagate(schema)
    arguments = named_arguments(schema.op, schema.args_schema, schema.kwargs_schema)
    out, used_gradient = arguments["out"], local_schema(schema, sharding).args_schema[0]
    layouts = zip(used_gradient.placements, out.placements, out.mesh.shape)
    if not arguments["dropout_p"] or all(used == forward or ranks == 1 for used, forward, ranks in layouts):
        return sharding
    note_step("attention-dropout", schema, "planned in the placements of the forward op")
    args = []
    for name, value in zip(arguments, schema.args_schema):
        if name == "attn_bias" and value is not None:
            value = _bias_for(out, value)
        elif name in _BY_BATCH_AND_HEAD:
            value = with_placements(value, out.placements)
        args.append(value)
    planned = with_args(schema, tuple(args))
    return starting_from(planned, propagate(planned))


def _bias_for(out: DTensorSpec, bias: DTensorSpec) -> DTensorSpec:
    """Where it is not placed like `out` it is replicated, from which a plan can shard it at no cost."""
    placements = []
    for placement, dim in zip(out.placements, sharded_dims(out)):
        follows = dim is not None and bias.ndim == out.ndim and not is_known(bias.shape[dim] == 1)
        placements.append(placement if follows else Replicate())
    return with_placements(bias, placements)


def with_dropout_probability(op: torch._ops.OpOverload, info: RuntimeSchemaInfo) -> RuntimeSchemaInfo:
    position = [argument.name for argument in op._schema.arguments].index("dropout_p")
    return dataclasses.replace(info, static_argnum=min(info.static_argnum, position))
