import torch
from torch.distributed.tensor import DTensor, Partial, Replicate

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.fixes.collectives import with_collectives


@isolated(gloo=6)
def test_each_term_gets_the_whole_gradient():
    mesh = make_mesh(3, 2)
    for gradient_placement, total, all_reduces in [(Partial(), 6.0, 1), (Replicate(), 2.0, 0)]:
        term = torch.ones(2, requires_grad=True)
        reduced = DTensor.from_local(term, mesh, [Partial(), Replicate()]).redistribute(mesh, [Replicate()] * 2)
        loss = (reduced.to_local(grad_placements=[gradient_placement, Replicate()]) * 2).sum()
        _, collectives = with_collectives(loss.backward)
        assert_same(term.grad, torch.full((2,), total))
        assert sum(collectives.values()) == all_reduces
