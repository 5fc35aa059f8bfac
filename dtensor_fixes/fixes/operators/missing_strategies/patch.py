"""Strategies for one mesh dimension. Replicating everything is always on offer, so none of them lists it."""

import re
from collections.abc import Callable, Iterator

import torch
from torch._prims_common import canonicalize_dim, suggest_memory_format
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.distributed.tensor.placement_types import Partial, Replicate, Shard

from dtensor_fixes.geometry import is_known
from dtensor_fixes.sharding.plans import Plan, local_schema, with_local_arguments
from dtensor_fixes.sharding.shard_sizes import has_empty_shard, local_shape, sharded_dim
from dtensor_fixes.sharding.strategies import Arguments, Option, broadcast_shards, tensors_among
from dtensor_fixes.sharding.strides import laying_out

_MAX_MODE = 2


def pointwise(arguments: Arguments) -> Iterator[Option]:
    for dim, inputs in broadcast_shards(tensors_among(arguments)):
        yield Option(Shard(dim), inputs)
    if "grad_output" in arguments:  # a backward op is linear in it
        yield Option(Partial(), {"grad_output": Partial()})


def log_sigmoid(arguments: Arguments) -> Iterator[Option]:
    """Only the CPU kernel fills the buffer that the forward op returns; on other devices it is empty."""
    has_buffer = arguments["self"].mesh.device_type == "cpu"
    for dim in range(arguments["self"].ndim):
        buffer = Shard(dim) if has_buffer else Replicate()
        results = Shard(dim) if "grad_output" in arguments else (Shard(dim), buffer)
        yield Option(results, {"self": Shard(dim), "grad_output": Shard(dim), "buffer": buffer})


def across_other_dims(arguments: Arguments) -> Iterator[Option]:
    """With no dims, `roll` flattens."""
    worked_along = arguments["dims"] if "dims" in arguments else [arguments["dim"]]
    for dim in _other_dims(arguments["self"].ndim, *worked_along) if worked_along else ():
        yield Option(Shard(dim), dict.fromkeys(tensors_among(arguments), Shard(dim)))


def order_statistic(arguments: Arguments) -> Iterator[Option]:
    for position, dim in enumerate(_other_dims(arguments["self"].ndim, arguments["dim"])):
        yield Option(Shard(dim if arguments["keepdim"] else position), {"self": Shard(dim)})


def indexed_update(arguments: Arguments) -> Iterator[Option]:
    """The index of `scatter` has an entry for each element; that of `index_add` one for each slice, on every rank."""
    target, is_scatter = arguments["self"], arguments["index"].ndim > 1
    tensors = tensors_among(arguments)
    aligned = {name: spec for name, spec in tensors.items() if spec.ndim and (is_scatter or name != "index")}
    if all(spec.ndim == target.ndim for spec in aligned.values()):
        for dim in _other_dims(target.ndim, arguments["dim"]):
            if all(is_known(spec.shape[dim] == target.shape[dim]) for spec in aligned.values()):
                yield Option(Shard(dim), dict.fromkeys(aligned, Shard(dim)))


def windows(arguments: Arguments) -> Iterator[Option]:
    for dim in _other_dims(arguments["self"].ndim, arguments["dimension"]):
        yield Option(Shard(dim), {"self": Shard(dim)})


def membership(arguments: Arguments) -> Iterator[Option]:
    for dim in range(arguments["elements"].ndim):
        yield Option(Shard(dim), {"elements": Shard(dim)})


def sorted_search(arguments: Arguments) -> Iterator[Option]:
    """A sequence with leading dimensions has a row for each row of the values."""
    for dim in range(arguments["self"].ndim):
        if dim >= arguments["sorted_sequence"].ndim - 1:
            yield Option(Shard(dim), {"self": Shard(dim)})
        elif arguments["sorter"] is None:
            yield Option(Shard(dim), {"self": Shard(dim), "sorted_sequence": Shard(dim)})


def by_sample(arguments: Arguments) -> Iterator[Option]:
    """The first dimension is the batch or, without one, the channels. Neither is pooled or padded."""
    yield Option(Shard(0), dict.fromkeys(tensors_among(arguments), Shard(0)))


def has_no_channel(plan: Plan, mesh_dim: int) -> bool:
    """These kernels take an empty batch at most, and torch's own strategies shard the channels too."""
    dim = sharded_dim(plan.used[0], mesh_dim)
    return dim not in (None, 0) and has_empty_shard(plan.used[0], dim)


def has_no_plane(plan: Plan, mesh_dim: int) -> bool:
    """Likewise, for ops that also take one sample, which starts with the channels."""
    image, spatial_dims = plan.used[0], int(re.findall(r"(\d)d", plan.schema.op._opname)[0])
    if image.ndim == spatial_dims + 2:
        return has_no_channel(plan, mesh_dim)
    dim = sharded_dim(image, mesh_dim)
    return dim is not None and has_empty_shard(image, dim)


def attention(arguments: Arguments) -> Iterator[Option]:
    """By batch or by head. The mask is a keyword argument, which stays replicated, so it has to broadcast there."""
    mask, query = arguments["attn_mask"], arguments["query"]
    tensors = {name: spec for name, spec in tensors_among(arguments).items() if name != "attn_mask"}
    for dim in (0, 1):
        mask_dim = dim - query.ndim + mask.ndim if mask is not None else -1
        broadcasts = mask_dim < 0 or is_known(mask.shape[mask_dim] == 1)
        if broadcasts and all(is_known(spec.shape[dim] == query.shape[dim]) for spec in tensors.values()):
            yield Option(Shard(dim), dict.fromkeys(tensors, Shard(dim)))


def group_norm(arguments: Arguments) -> Iterator[Option]:
    batch = dict.fromkeys(("input", "grad_out", "mean", "rstd"), Shard(0))
    yield Option((Shard(0), Partial(), Partial()) if "grad_out" in arguments else Shard(0), batch)


def with_local_batch_size(schema: OpSchema, sharding: OutputSharding) -> OutputSharding:
    batch = local_schema(schema, sharding).args_schema[0]
    return with_local_arguments(schema, sharding, N=local_shape(batch)[0])


def closing_gaps(schema: OpSchema, sharding: OutputSharding) -> Callable[..., None]:
    """The kernels of group_norm ignore strides, and count on their caller's `contiguous()`.

    On a DTensor that goes by the global strides, and so misses the gaps that an uneven gather leaves in a local tensor.
    """
    batches = 1 if schema.op is torch.ops.aten.native_group_norm.default else 2  # the gradient comes first
    image = schema.args_schema[batches - 1]
    layout = suggest_memory_format(torch.empty_strided(image.shape, image.stride, device="meta"))
    return laying_out(lambda local, spec: local.contiguous(memory_format=layout), batches)


def embedding_bag(arguments: Arguments) -> Iterator[Option]:
    """By the table's columns. Of the other results, only the indices of the maxima differ from column to column."""
    maxima = Shard(1) if arguments["mode"] == _MAX_MODE else Replicate()
    yield Option((Shard(1), Replicate(), Replicate(), maxima), {"weight": Shard(1)})


def embedding_bag_backward(arguments: Arguments) -> Iterator[Option]:
    maxima = Shard(1) if arguments["mode"] == _MAX_MODE else Replicate()
    if not arguments["sparse"]:
        yield Option(Shard(1), {"grad": Shard(1), "maximum_indices": maxima})


def _other_dims(ndim: int, *dims: int) -> list[int]:
    taken = {canonicalize_dim(ndim, dim) for dim in dims}
    return [dim for dim in range(ndim) if dim not in taken]
