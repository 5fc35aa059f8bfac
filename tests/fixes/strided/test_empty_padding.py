import itertools

import torch
from torch.distributed.tensor import Replicate, Shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.fixes.pending import laid_out


@isolated(gloo=3)
def test_moving_uneven_shards_that_have_no_elements():
    mesh, placements = make_mesh(3), [Replicate(), Shard(0), Shard(1)]
    for shape, source, target in itertools.product([(4, 5, 0), (4, 0, 2)], placements, placements):
        x, whole = laid_out(mesh, torch.randn(shape), source)
        assert_same(x.redistribute(mesh, [target]), whole, f"{shape} from {source} to {target}")
