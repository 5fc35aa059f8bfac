import copy

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.fixes.fsdp.models import assert_same_gradients


def penalize(loss, leaf):
    """Runs the backward of a gradient penalty, and of a first-order term so that a cut graph raises nothing."""
    (gradient,) = torch.autograd.grad(loss, leaf, create_graph=True)
    penalty = gradient.square().sum() + leaf.sum()
    (penalty.full_tensor() if isinstance(penalty, DTensor) else penalty).backward()


@isolated(gloo=2)
def test_a_penalty_on_a_gathered_weight():
    mesh, batches = make_mesh(2), torch.randn(2, 3, 4)
    plain = torch.randn(5, 4, requires_grad=True)
    penalize((batches @ plain.t()).tanh().sum(), plain)
    for placement in (Shard(0), Shard(1), Replicate()):
        for x, grad_placements in ((batches, None), (batches[dist.get_rank()], [Partial()])):
            weight = distribute_tensor(plain.detach(), mesh, [placement]).requires_grad_()
            whole = weight.full_tensor(grad_placements=grad_placements)
            penalize((x @ whole.t()).tanh().sum(), weight)
            assert_same(weight.grad, plain.grad, f"{placement} {grad_placements}")


@isolated(gloo=2)
def test_a_penalty_on_the_input_of_tensor_parallel_layers():
    plain, x = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3, bias=False)), torch.randn(5, 4)
    split = parallelize_module(copy.deepcopy(plain), make_mesh(2), {"0": ColwiseParallel(), "2": RowwiseParallel()})
    leaves = [x.clone().requires_grad_() for _ in range(2)]
    for model, leaf in zip((plain, split), leaves):
        penalize(model(leaf).sin().sum(), leaf)
    assert_same(leaves[1].grad, leaves[0].grad)
    assert_same_gradients(split, plain)
