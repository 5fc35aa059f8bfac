import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.releases import needs_torch


@isolated(gloo=2)
def test_a_result_is_waited_for_by_its_first_use_and_not_by_a_view():
    mesh, total = make_mesh(2), torch.full((2, 2), 3.0)
    for use in [
        lambda x: x * 2,
        lambda x: torch.cat([x, x]),
        lambda x: torch.add(total, x, alpha=2),
        lambda x: x.t()[0].sum(),
    ]:
        result = funcol.all_reduce(torch.full((2, 2), dist.get_rank() + 1.0), "sum", mesh)
        assert isinstance(result.t(), funcol.AsyncCollectiveTensor) and not result.completed
        assert_same(use(result), use(total))


@needs_torch("2.11", "a functional collective has no gradient")
@isolated(gloo=2)
def test_a_result_keeps_its_gradient():
    x = torch.ones(2, requires_grad=True)
    (funcol.all_reduce(x, "sum", make_mesh(2)) * 3).sum().backward()
    assert_same(x.grad, torch.full((2,), 6.0))
