import pytest
import torch

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check, check_with_gradient, laid_out
from tests.strided_oracle import fsdp_over_tp


@pytest.mark.parametrize("rows", [12, 7], ids=["even", "uneven"])
@isolated(gloo=6)
def test_results_of_ops_on_a_parameter(rows):
    mesh, full = make_mesh(3, 2, names=("dp", "tp")), torch.randn(rows, 4)
    weight = fsdp_over_tp(full, mesh).weight.detach(), full
    result, collectives = with_collectives(lambda x: x.sin() * x, weight[0])
    assert repr(result.placements) == repr(weight[0].placements) and not collectives
    check_with_gradient("pointwise", lambda x: x.sin() * x, weight)
    check("transposed", lambda x: (x * 2).t(), weight)
    check("row sums", lambda x: x.sum(1), weight)
    check("column sums", lambda x: (x * 2).sum(0), weight)
    check("foreach", lambda x: torch._foreach_mul([x.t(), x], 2)[1], weight)
    check("plus a replicated tensor", torch.add, weight, laid_out(mesh, torch.randn(rows, 4)))
    check("in place", lambda x, y: x.clone().add_(y), weight, laid_out(mesh, torch.randn(rows, 4)))
    check("matmul", torch.mm, weight, laid_out(mesh, torch.randn(4, 5)))


@pytest.mark.parametrize("foreach", [False, True])
@isolated(gloo=4)
def test_an_optimizer_and_its_state(foreach):
    mesh, full = make_mesh(2, 2, names=("dp", "tp")), torch.randn(6, 4)
    parameters = fsdp_over_tp(full, mesh).weight, torch.nn.Parameter(full.clone())
    optimizers = [torch.optim.AdamW([parameter], lr=0.1, foreach=foreach) for parameter in parameters]
    for parameter, optimizer in zip(parameters, optimizers):
        for _ in range(2):
            parameter.grad = parameter.detach().cos()
            optimizer.step()
    assert_same(parameters[0].detach(), parameters[1].detach())
    assert_same(*(optimizer.state[parameter]["exp_avg"] for parameter, optimizer in zip(parameters, optimizers)))
