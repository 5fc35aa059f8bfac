"""A sequence-parallel activation with a dynamic batch size can be flattened in a compiled function."""

import torch
from torch.distributed.tensor import DTensor, Shard

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, compiled, isolated, make_mesh


@isolated(fake=2)
def reproduce() -> None:
    if torch.__version__ < "2.13":
        raise NotApplicable("a flatten does not check whether its split factor is symbolic")
    mesh = make_mesh(2)
    flatten = compiled(lambda t: (t.view(-1, t.shape[-1]) * 2).to_local(), dynamic=True)
    # The graph for one batch size must not be reused for another.
    for batch, length in (3, 4), (3, 6), (7, 6):
        local = torch.randn(batch, length, 5)
        x = DTensor.from_local(local, mesh, [Shard(1)])
        assert_same(flatten(x), local.view(-1, 5) * 2)

    # Two dimensions make up the split factor.
    local = torch.randn(2, 3, 4, 5)
    assert_same(flatten(DTensor.from_local(local, mesh, [Shard(2)])), local.view(-1, 5) * 2)
