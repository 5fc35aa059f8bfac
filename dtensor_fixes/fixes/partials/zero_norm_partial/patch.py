import torch
from torch.distributed.device_mesh import DeviceMesh


def split_count(tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int) -> torch.Tensor:
    # The terms are added. Equal shares would round: three thirds need not make a whole.
    return tensor if mesh.get_local_rank(mesh_dim) == 0 else torch.zeros_like(tensor)
