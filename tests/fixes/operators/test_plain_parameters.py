"""Plain parameters beside DTensors: mixed-lists, and clip-across-meshes."""

import math

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.releases import needs_torch

OPTIMIZERS = [
    lambda weights: torch.optim.AdamW(weights, 0.1, foreach=True),
    lambda weights: torch.optim.AdamW(weights, 0.1, fused=True),
    lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9, foreach=True),
    lambda weights: torch.optim.RMSprop(weights, 0.1, foreach=True),
]


def mixed_and_whole(mesh):
    """The plain ones come first and in between, and one is a scalar."""
    layouts = [((3,), None), ((5, 3), Shard(0)), ((), None), ((2, 3), Replicate()), ((40, 2), None)]
    mixed, whole = [], []
    for shape, placement in layouts:
        values = [torch.randn(shape), torch.randn(shape)]
        copies = [value.clone() for value in values]
        if placement is not None:
            copies = [distribute_tensor(copy, mesh, [placement]) for copy in copies]
        for parameters, (weight, gradient) in [(mixed, copies), (whole, values)]:
            parameters.append(torch.nn.Parameter(weight))
            parameters[-1].grad = gradient
    return mixed, whole


def assert_all_same(mixed, whole):
    for got, want in zip(mixed, whole, strict=True):
        assert_same(got.detach(), want.detach(), "a weight")
        assert_same(got.grad, want.grad, "a gradient")


@isolated(gloo=2)
def test_optimizers_take_a_mixed_list():
    mesh = make_mesh(2)
    for make_optimizer in OPTIMIZERS:
        sides = mixed_and_whole(mesh)
        for parameters in sides:
            optimizer = make_optimizer(parameters)
            optimizer.step()
            torch.nn.utils.clip_grad_value_(parameters, 0.5, foreach=True)
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
        assert_all_same(*sides)
        assert [type(each) for each in sides[0]] == [torch.nn.Parameter, DTensor] * 2 + [torch.nn.Parameter]

    sides = mixed_and_whole(mesh)
    for parameters in sides:
        gradients = [parameter.grad for parameter in parameters]
        compiled(lambda tensors: torch._foreach_add_(tensors, torch._foreach_neg(tensors), alpha=3))(gradients)
    assert_all_same(*sides)


@isolated(gloo=2)
def test_unscaling_tells_every_rank_of_an_overflow_in_a_plain_gradient():
    sides = mixed_and_whole(make_mesh(2))
    for parameters in sides:
        if dist.get_rank() == 1:
            parameters[0].grad[0] = math.inf
        gradients, found = [parameter.grad for parameter in parameters], torch.zeros(())
        torch._amp_foreach_non_finite_check_and_unscale_(gradients, found, torch.tensor(0.5))
        assert found == (parameters is sides[0] or dist.get_rank() == 1)
    assert_all_same(*sides)


@isolated(fake=2)
def test_arithmetic_on_both_kinds_is_still_refused_and_writes_nothing():
    plain, sharded = torch.ones(4), distribute_tensor(torch.ones(4), make_mesh(2), [Shard(0)])
    for program in [
        lambda: plain + sharded,
        lambda: torch._foreach_add_([plain], [sharded]),
        lambda: torch._foreach_add_([plain, sharded], [plain, plain]),
        lambda: torch._foreach_mul_([sharded, plain], sharded.new_ones(())),
    ]:
        with pytest.raises(RuntimeError, match="got mixed"):
            program()
    assert plain.tolist() == [1] * 4


@isolated(gloo=2)
def test_clipping_takes_a_mixed_list_unless_the_plain_gradients_differ():
    mesh = make_mesh(2)
    for order, foreach in [(2, None), (1, False), (math.inf, True)]:
        sides = mixed_and_whole(mesh)
        got, want = (torch.nn.utils.clip_grad_norm_(iter(side), 0.5, order, foreach=foreach) for side in sides)
        assert got.placements == (Replicate(),)
        assert_same(got, want)
        assert_all_same(*sides)

    def norm_with_factor_on_rank_1(factor):
        mixed, _ = mixed_and_whole(mesh)
        if dist.get_rank() == 1:
            mixed[0].grad *= factor
        norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in mixed]).to_local()
        return DTensor.from_local(norm[None], mesh, [Shard(0)]).full_tensor()

    for factor in (2, -1, 0):
        with pytest.raises(RuntimeError, match="clip-across-meshes: the plain tensors beside"):
            norm_with_factor_on_rank_1(factor)
    first, second = norm_with_factor_on_rank_1(1 + 1e-4)
    assert first == second
    assert norm_with_factor_on_rank_1(math.nan).isnan().all()
    assert norm_with_factor_on_rank_1(math.inf).isinf().all()


@isolated(fake=4)
def test_the_norm_that_clipping_returns_can_be_read_by_one_rank_alone():
    mesh = make_mesh(2, 2)
    weights = [torch.nn.Parameter(distribute_tensor(torch.ones(4, 4), mesh, [Shard(0), Shard(1)])) for _ in range(2)]
    for weight in weights:
        weight.grad = weight.detach().clone()
    placements = {
        (order, foreach, count): torch.nn.utils.clip_grad_norm_(weights[:count], 1, order, foreach=foreach).placements
        for order in (2, 1, 3, 0, math.inf, -math.inf)
        for foreach in (True, False)
        for count in (1, 2)
    }
    assert {call: found for call, found in placements.items() if found != (Replicate(), Replicate())} == {}


@needs_torch("2.11", "stock cannot compile it whole")
@isolated(gloo=2)
def test_clipping_dtensors_compiles_whole():
    mixed, whole = (side[1::2] for side in mixed_and_whole(make_mesh(2)))
    got = compiled(lambda: torch.nn.utils.clip_grad_norm_(mixed, 0.5, foreach=True))()
    assert_same(got, torch.nn.utils.clip_grad_norm_(whole, 0.5))
    assert_all_same(mixed, whole)
