import copy
import itertools

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Shard
from torch.distributed.tensor.parallel import ColwiseParallel, SequenceParallel, parallelize_module

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.fixes.fsdp.models import HALF, assert_same_gradients, exact_linear, halves

# The branches that each microbatch of a step runs. "tower" is a unit of its own.
STEPS = [
    (["left"], ["left"]),
    (["left"], ["right"]),
    (["right", "tower"], ["left"], ["left", "right"]),
    (["left", "right"], ["tower"]),
    (["tower"], ["left", "right", "tower"]),
]


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.tower = exact_linear(4, 3), exact_linear(4, 5), exact_linear(4, 1)

    def forward(self, x, names):
        return sum(getattr(self, name)(x).float().sum() for name in names)


def by_columns(parameter):
    return Shard(parameter.ndim - 1) if parameter.shape == (5, 4) else None


def accumulate(mesh, policy, switch):
    plain = Branches()
    sharded = copy.deepcopy(plain)
    for unit in (sharded.tower, sharded):
        fully_shard(unit, mesh=mesh, mp_policy=policy, shard_placement_fn=by_columns)
    for microbatches in STEPS:
        for index, names in enumerate(microbatches):
            batches = halves(mesh.size(), 2, 4)
            getattr(sharded, switch)(index == len(microbatches) - 1)
            sharded(batches[dist.get_rank()], names).backward()
            (plain(batches, names) / mesh.size()).backward()
        assert_same_gradients(sharded, plain)
        sharded.zero_grad()
        plain.zero_grad()


@isolated(gloo=4)
def test_microbatches_may_skip_parameters_and_units():
    mesh = make_mesh(2, 2, names=("replicate", "shard"))
    policies = (MixedPrecisionPolicy(), HALF, MixedPrecisionPolicy(reduce_dtype=torch.bfloat16))
    for policy, switch in itertools.product(policies, ("set_requires_gradient_sync", "set_requires_all_reduce")):
        accumulate(mesh, policy, switch)


@isolated(gloo=4)
def test_a_partial_gradient_is_summed_in_reduce_dtype_beside_narrow_ones():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.before, self.norm, self.after = exact_linear(3, 6), nn.LayerNorm(3), exact_linear(3, 10)

        def forward(self, x, scale):
            return (self.norm(x) * scale).float().sum() + self.before(x).float().sum() + self.after(x).float().sum()

    mesh, model = make_mesh(2, 2, names=("dp", "tp")), Model()
    plan = {"before": ColwiseParallel(), "norm": SequenceParallel(use_local_output=True), "after": ColwiseParallel()}
    fully_shard(parallelize_module(model, mesh["tp"], plan), mesh=mesh["dp"], mp_policy=HALF)
    x = halves(1, 1, 3)
    model(x, (256, 1, 512, 1)[dist.get_rank()]).backward()
    assert_same(model.norm.bias.grad, torch.full((3,), (257 + 513) / 2))
    assert_same(model.before.weight.grad, x[0].expand(6, 3))
    assert_same(model.after.weight.grad, x[0].expand(10, 3))


@isolated(gloo=2)
def test_one_shard_divides_once_and_late_unfreezing_follows_the_policy():
    mesh = make_mesh(2, 1, names=("replicate", "shard"))
    for dtype, force_sum in ((torch.float16, False), (torch.bfloat16, True)):
        model = exact_linear(4, 4).requires_grad_(False)
        fully_shard(model, mesh=mesh, mp_policy=MixedPrecisionPolicy(dtype), reshard_after_forward=True)
        model.set_gradient_divide_factor(8)
        model.set_force_sum_reduction_for_comms(force_sum)
        model(torch.ones(6, 4))
        model.requires_grad_(True)(torch.ones(6, 4)).sum().backward()
        assert_same(model.bias.grad, torch.full((4,), 2 * 6 / 8))
