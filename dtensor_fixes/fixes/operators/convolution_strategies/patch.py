import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.distributed.tensor.placement_types import Partial, Placement, Replicate, Shard

from dtensor_fixes.geometry import divides, is_known
from dtensor_fixes.sharding.plans import Plan, local_schema, named_arguments, with_local_arguments
from dtensor_fixes.sharding.shard_sizes import has_empty_shard, local_shape, number_of_chunks, sharded_dim
from dtensor_fixes.sharding.strategies import Arguments, Option
from dtensor_fixes.sharding.strided_layout import has_strided_shard


def convolution(arguments: Arguments) -> Iterator[Option]:
    def option(image: Placement, weight: Placement, bias: Placement, result: Placement) -> Option:
        if "grad_output" not in arguments:
            return Option(result, {"input": image, "weight": weight, "bias": bias})
        gradients = tuple(map(_placement_of_gradient, (image, weight, bias)))
        return Option(gradients, {"input": image, "weight": weight, "grad_output": _placement_of_gradient(result)})

    out_channels, in_channels = (1, 0) if arguments["transposed"] else (0, 1)
    yield option(Shard(0), Replicate(), Replicate(), Shard(0))
    if _width_can_stay_sharded(arguments):
        width = Shard(arguments["input"].ndim - 1)
        yield option(width, Replicate(), Replicate(), width)
    elif arguments["groups"] == 1:
        yield option(Replicate(), Shard(out_channels), Shard(0), Shard(1))
        yield option(Shard(1), Shard(in_channels), Partial(), Partial())
    else:
        yield option(Shard(1), Shard(0), Shard(0), Shard(1))


def with_local_groups(schema: OpSchema, sharding: OutputSharding) -> OutputSharding:
    arguments = named_arguments(schema.op, local_schema(schema, sharding).args_schema, {})
    if arguments["weight"].is_replicated():
        return sharding
    values = {}
    if arguments["groups"] > 1:
        weight = arguments["weight"]
        ranks = math.prod(size for size, each in zip(weight.mesh.shape, weight.placements) if not each.is_replicate())
        values["groups"] = arguments["groups"] // ranks
    if arguments.get("bias_sizes") and arguments["output_mask"][2]:
        values["bias_sizes"] = local_shape(arguments["grad_output"])[1:2]
    return with_local_arguments(schema, sharding, **values)


def cuts_channels_badly(plan: Plan, mesh_dim: int) -> bool:
    """Every rank needs a channel, and whole groups. A width stays sharded only as it was given."""
    image = 0 if plan.schema.op is torch.ops.aten.convolution.default else 1
    if (sharded_dim(plan.used[image], mesh_dim) or 0) > 1:
        return plan.used[image].placements != plan.given[image].placements
    weight, groups = plan.used[image + 1], plan.argument("groups")
    dim = sharded_dim(weight, mesh_dim)
    if dim is None:
        return False
    return has_empty_shard(weight, dim) or (groups > 1 and not divides(number_of_chunks(weight, dim), groups))


def follow_plan(op_call: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:  # type: ignore[return]
    if (planned_results := _convolve_as_planned(op_call, args, kwargs)) is not NotImplemented:
        return planned_results


def _convolve_as_planned(op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """Unless the ranks have to exchange borders."""
    dispatcher = DTensor._op_dispatcher
    op_info = dispatcher.unwrap_to_op_info(op, args, kwargs)
    arguments = named_arguments(op, op_info.schema.args_schema, kwargs)
    if arguments["padding"][-1] and _width_can_stay_sharded(arguments):
        return NotImplemented
    dispatcher.sharding_propagator.propagate(op_info)
    sharding = op_info.output_sharding
    if sharding.needs_redistribute:
        planned = sharding.redistribute_schema
        dispatcher.redistribute_local_args(op_info, planned, sharding.use_val_from_redistribute_schema)
    results = op(*op_info.local_args, **op_info.local_kwargs)
    if "output_mask" in arguments:  # some kernels return a gradient that was not asked for
        results = tuple(result if wanted else None for result, wanted in zip(results, arguments["output_mask"]))
    return dispatcher.wrap(results, sharding.output_spec)


def _placement_of_gradient(placement: Placement) -> Placement:
    """Ranks that share an operand each have a term of its gradient, and the terms of a sum share one gradient."""
    if placement.is_replicate():
        return Partial()
    return Replicate() if placement.is_partial() else placement


def _width_can_stay_sharded(arguments: Arguments) -> bool:
    """Whether the input is cut along its last dimension, between patches or so that torch's ring of ranks serves."""
    image, kernel = arguments["input"], arguments["weight"].shape[-1]
    width, mesh = image.ndim - 1, image.mesh
    dims = {getattr(placement, "dim", None) for placement in image.placements}
    if width not in dims or not dims <= {None, 0, width} or has_strided_shard(image.placements):
        return False
    parameters = filter(None, [arguments["weight"], arguments.get("bias")])
    if any(each.is_partial() for each in image.placements) or not all(spec.is_replicated() for spec in parameters):
        return False
    stride, padding, dilation = (arguments[name][-1] for name in ("stride", "padding", "dilation"))
    chunks = number_of_chunks(image, width)
    if arguments["transposed"] or dilation != 1:
        return False
    if padding == 0:
        return stride == kernel and divides(chunks * stride, image.shape[-1])
    if "output_mask" in arguments and arguments["output_mask"][0]:
        return False  # the ring drops the gradient of the input
    is_whole_job = mesh.mesh.tolist() == list(range(dist.get_world_size()))
    fits = divides(chunks, image.shape[-1]) and is_known(padding <= image.shape[-1] // chunks)
    return is_whole_job and fits and image.ndim == 4 and stride == 1 and kernel == 2 * padding + 1
