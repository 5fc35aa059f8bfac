import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh, refusal


@isolated(gloo=2)
def reproduce() -> None:
    mesh = make_mesh(2)
    weight = distribute_tensor(torch.randn(4, 4), mesh, [Shard(0)])
    torch.nn.init.eye_(weight)
    assert_same(weight.to_local(), torch.eye(4).chunk(2)[mesh.get_rank()], "this rank's rows")

    for sizes in [(3,), (3, 5)]:  # Both overloads, with uneven shards.
        identity = torch.eye(*sizes)
        for placement in (Shard(0), Shard(1), Replicate()):
            out = distribute_tensor(torch.randn_like(identity), mesh, [placement])
            torch.eye(*sizes, out=out)
            assert out.placements == (placement,)
            assert_same(out.full_tensor(), identity, f"eye{sizes} as {placement}")

    with refusal(RuntimeError, match="cannot resize a DTensor"):
        torch.eye(3, out=weight)
