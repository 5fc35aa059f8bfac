"""Makes DTensors of whole tensors without a collective, and keeps the order of their dimensions in memory."""

import torch
from torch.distributed.tensor import DTensor

from dtensor_fixes.reproducers.harness import isolated
from tests.cuda_ops.calls import on_each_mesh_dim


def on_ranks(count):
    return isolated(gloo=count, own_processes="it registers kernels", cpu_only="its kernels stand in for CUDA's")


def placed(whole, mesh, placements):
    local, placements = whole.detach(), on_each_mesh_dim(placements)
    for placement, ranks, rank in zip(placements, mesh.shape, mesh.get_coordinate()):
        if placement.is_shard():
            length = local.size(placement.dim)
            chunk = -(-length // ranks)
            start = min(chunk * rank, length)
            local = local.narrow(placement.dim, start, min(chunk, length - start))
        elif placement.is_partial("max"):
            local = local - rank
        elif placement.is_partial():  # small integers keep the terms exact
            local = local - (ranks - 1) if rank == 0 else torch.ones_like(local)
    result = DTensor.from_local(local.clone(), mesh, placements, shape=whole.shape, stride=whole.stride())
    return result.requires_grad_(whole.requires_grad)
