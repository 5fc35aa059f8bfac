"""What a shard should hold, worked out with `torch.chunk` or taken from real FSDP over TP."""

import math

import torch
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard


def strided(dim, factor):
    return _StridedShard(dim, split_factor=factor)


def numbered(*shape):
    return torch.arange(1.0, math.prod(shape) + 1).view(shape)


def chunks_of(tensor, count, dim=0):
    """`torch.chunk`, filled up with empty chunks."""
    chunks = list(tensor.chunk(count, dim))
    return chunks + [tensor.narrow(dim, 0, 0)] * (count - len(chunks))


def cut_by_chunk(tensor, count, rank, factor=1, dim=0):
    return torch.cat([chunks_of(group, count, dim)[rank] for group in chunks_of(tensor, factor, dim)], dim)


def left_to_right(full, mesh, placements):
    """This rank's shard for placements that encode no order."""
    for mesh_dim, placement in enumerate(placements):
        if isinstance(placement, (Shard, _StridedShard)):
            factor = getattr(placement, "split_factor", 1)
            full = cut_by_chunk(full, mesh.size(mesh_dim), mesh.get_local_rank(mesh_dim), factor, placement.dim)
    return full


def interleaved(full, mesh, placements):
    local = left_to_right(full, mesh, placements).clone()
    return DTensor.from_local(local, mesh, placements, shape=full.shape, stride=full.stride())


def fsdp_over_tp(weight, mesh):
    """A linear layer with TP on the last mesh dimension and FSDP (or HSDP) on those before it."""
    layer = torch.nn.Linear(weight.size(1), weight.size(0), bias=False)
    layer.weight.data.copy_(weight)
    parallelize_module(layer, mesh[mesh.mesh_dim_names[-1]], ColwiseParallel(), src_data_rank=None)
    return fully_shard(layer, mesh=mesh[mesh.mesh_dim_names[:-1]])


def fused_under_fsdp(weight, mesh, fsdp_dim):
    """A linear layer whose rows TP interleaves as those of a fused QKV weight, under FSDP."""
    layer = torch.nn.Linear(weight.size(1), weight.size(0), bias=False)
    layer.weight = torch.nn.Parameter(interleaved(weight, mesh["tp"], [strided(0, 3)]))
    return fully_shard(layer, mesh=mesh["dp"], shard_placement_fn=lambda _: Shard(fsdp_dim))
