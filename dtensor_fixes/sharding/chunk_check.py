"""Checks that the local tensors of all ranks are the shards that a spec says they are."""

import torch
from torch.distributed._functional_collectives import all_reduce
from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.sharding.shard_sizes import local_shape


def refuse_other_chunks(local: torch.Tensor, spec: DTensorSpec, caller: str) -> None:
    """A collective, so that the ranks whose own local tensor fits do not go on alone."""
    expected = torch.Size(local_shape(spec))
    is_misfit = local.shape != expected and (local.numel() > 0 or expected.numel() > 0)
    misfits = torch.tensor(int(is_misfit), device=spec.mesh.device_type)
    for mesh_dim in range(spec.mesh.ndim):
        misfits = all_reduce(misfits, "sum", (spec.mesh, mesh_dim))
    if int(misfits):
        raise ValueError(
            f"{caller}: the local tensors of {int(misfits)} ranks are not the shards of a tensor of shape "
            f"{tuple(spec.shape)} with placements {spec.placements}. This rank has {tuple(local.shape)} and needs "
            f"{tuple(expected)}. Cut the tensor as torch.chunk does, or pad it."
        )
