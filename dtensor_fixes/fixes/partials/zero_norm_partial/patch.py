import torch
from torch.distributed.device_mesh import DeviceMesh


def split_count(tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int) -> torch.Tensor:
    # The counts of the ranks are added, like the terms of a 1-norm.
    return tensor / mesh.size(mesh_dim)
