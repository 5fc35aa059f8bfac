import torch
from torch.distributed.tensor import Shard

from dtensor_fixes.reproducers.harness import compiled, isolated, make_mesh
from tests.fixes.pending import check_with_gradient, laid_out


@isolated(gloo=6)
def test_replanned_ops_compile_with_gradients():
    def program(x):
        sums = x.sum(0)
        counts = (x > 0).sum(0) + (x > 1).long().amax(0)
        return (sums + 1) * sums.amax() * sums.long() * counts + x.mean(0).sum() + x.detach().norm(dim=0).sum()

    grid = laid_out(make_mesh(3, 2), torch.randn(7, 4) * 2, Shard(0), Shard(1))
    check_with_gradient("compiled", program, grid, wrap=compiled)
