import torch
from torch.distributed.device_mesh import DeviceMesh

from dtensor_fixes.patching.effects import note_effect


def split_count(tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int) -> torch.Tensor:
    note_effect("zero-norm-partial", "redistribute", "a replicated count becomes the first rank's term")
    # The terms are added. Equal shares would round: three thirds need not make a whole.
    return tensor if mesh.get_local_rank(mesh_dim) == 0 else torch.zeros_like(tensor)
