import torch
from torch.distributed.tensor import DTensor, Replicate, Shard

from dtensor_fixes.reproducers.harness import isolated, make_mesh


@isolated(fake=10, rank=9)
def reproduce() -> None:
    """No other rank's shard is aligned, so they all gather. Torch 2.12 changed how a rank works out its strides."""
    if torch.__version__ >= "2.12":
        mesh, columns, own = make_mesh(2, 5), 48, 8
    else:
        mesh, columns, own = make_mesh(1, 10), 88, 7
    local = torch.empty(1, 8, 8, dtype=torch.bfloat16, device="meta")
    x = DTensor.from_local(local, mesh, [Replicate(), Replicate()])
    shape, stride = torch.Size([1, 8, columns]), (8 * columns, columns, 1)
    weight = DTensor.from_local(local[..., :own], mesh, [Replicate(), Shard(2)], shape=shape, stride=stride)
    got = torch._grouped_mm(x, weight)
    assert got.placements[1] != Shard(2), "silently wrong: the last rank stays out of the others' gather"
