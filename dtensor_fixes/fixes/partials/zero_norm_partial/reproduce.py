import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, whole = make_mesh(2), torch.tensor([1.0, 0.0, 2.0, 3.0])
    tensors = [distribute_tensor(whole, mesh, [placement]) for placement in (Shard(0), Replicate())]
    counts = torch.stack([torch.linalg.vector_norm(tensor, 0) for tensor in tensors])
    assert_same(counts.full_tensor(), torch.linalg.vector_norm(whole, 0).repeat(2))
