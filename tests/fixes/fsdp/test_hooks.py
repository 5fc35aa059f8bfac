import copy
import dataclasses
import warnings

import torch
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.fixes.fsdp.models import assert_same_gradients, exact_linear, halves


@dataclasses.dataclass
class Carried:
    hidden: torch.Tensor
    itself: object = None


class Unit(nn.Linear):
    def __init__(self, finish):
        super().__init__(4, 4)
        self.finish = finish

    def forward(self, x):
        return self.finish(super().forward(x), x)


class Model(nn.Module):
    def __init__(self, finish, use):
        super().__init__()
        self.first, self.unit, self.use = nn.Linear(4, 4), Unit(finish), use

    def forward(self, x):
        return self.use(self.unit(self.first(x))).square().sum()


class Collectives(TorchDispatchMode):
    """CommDebugMode would hook the modules, and make their outputs views that cannot be written."""

    def __init__(self):
        super().__init__()
        self.issued = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "c10d":
            self.issued.append(func)
        return func(*args, **(kwargs or {}))


def train(finish, use):
    """Compares two steps with one process, and returns the collectives of the last."""
    plain, mesh = Model(finish, use), make_mesh(2)
    sharded = copy.deepcopy(plain)
    for unit in (sharded.unit, sharded):
        fully_shard(unit, mesh=mesh)
    for x in torch.randn(2, 6, 4):
        plain(x).backward()
        with Collectives() as collectives:
            sharded(x).backward()
    assert_same_gradients(sharded, plain)
    assert collectives.issued
    return collectives.issued


def written_through_an_alias(out, _):
    view = out.view(2, 12)
    view[:1].add_(1)
    return view


def in_a_cycle(out, _):
    carried = Carried(out)
    carried.itself = carried
    return [carried]


@isolated(gloo=2)
def test_every_output_starts_the_backward_of_its_unit():
    warnings.filterwarnings("error", ".*returned a view tensor")
    usual = train(lambda out, _: out, lambda out: out)
    for finish, use in [
        (lambda out, _: out.view(2, 12), lambda out: out.add_(1)),
        (lambda out, _: out.t()[1:], lambda out: out * 2 + out[:1].mul_(3)),
        (lambda out, _: (out[:3], out[3:]), lambda outs: outs[1].relu_()),
        (written_through_an_alias, lambda out: out),
        (lambda out, _: {"key": (Carried(out),)}, lambda out: out["key"][0].hidden),
    ]:
        assert train(finish, use) == usual


@isolated(gloo=2)
def test_an_input_that_is_passed_on_gathers_no_more_than_on_stock():
    for finish, use in [
        (lambda out, x: (out.view(24), x.view(24)), lambda outs: outs[0] * outs[1]),
        (lambda out, x: (out, Carried(x)), lambda outs: outs[0] * outs[1].hidden),
    ]:
        patched = train(finish, use)
        with dtensor_fixes.disabled(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert train(finish, use) == patched


@isolated(gloo=2)
def test_recomputation_casts_as_the_forward_pass_did():
    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32, output_dtype=torch.float32)
    plain, x = exact_linear(4, 4), halves(3, 4).requires_grad_()
    sharded = fully_shard(copy.deepcopy(plain), mesh=make_mesh(2), mp_policy=policy)
    for unit in (plain, sharded):
        losses = [checkpoint(lambda x, unit=unit: unit(input=x).square(), x * k, use_reentrant=False) for k in (1, -1)]
        sum(losses).sum().backward()
    assert_same_gradients(sharded, plain)


@isolated(gloo=2)
def test_inference_mode_before_and_between_training_steps():
    mesh = make_mesh(1, 2, names=("dp", "tp"))
    plain, x = nn.Sequential(nn.Linear(4, 6), nn.Tanh()), torch.randn(3, 4)
    for shard_mesh, plan in ((mesh["tp"], {}), (mesh["dp"], {"0": ColwiseParallel(output_layouts=Replicate())})):
        sharded = fully_shard(parallelize_module(copy.deepcopy(plain), mesh["tp"], plan), mesh=shard_mesh)
        plain.zero_grad()
        for _ in range(2):
            with torch.inference_mode():
                assert_same(sharded(x), plain(x))
            for model in (plain, sharded):
                model(x).sum().backward()
        assert_same_gradients(sharded, plain)


@isolated(gloo=2)
def test_inference_alone_may_still_take_views_of_tensor_parallel_weights():
    class Transposing(nn.Linear):
        def forward(self, x):
            return x @ self.weight.t()

    mesh, plain, x = make_mesh(2, 1, names=("dp", "tp")), Transposing(4, 6), torch.randn(3, 4)
    sharded = fully_shard(parallelize_module(copy.deepcopy(plain), mesh["tp"], ColwiseParallel()), mesh=mesh["dp"])
    with torch.inference_mode():
        assert_same(sharded(x), plain(x))
