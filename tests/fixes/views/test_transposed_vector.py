import torch
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.fixes.pending import laid_out


@isolated(gloo=4)
def test_a_transposed_vector_is_an_alias_with_the_same_placements():
    mesh = make_mesh(2, 2)
    for placements in [(Shard(0), Replicate()), (Shard(0), Shard(0)), (_StridedShard(0, split_factor=2), Shard(0))]:
        x, whole = laid_out(mesh, torch.randn(9), *placements)
        assert x.t().placements == x.placements
        x.t().mul_(2)
        assert_same(x, whole * 2, f"{placements}")
