import gc
import math
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, debug, distribute_tensor
from torch.distributed.tensor.experimental import implicit_replication
from torch.distributed.tensor.placement_types import _StridedShard

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.releases import TORCH, needs_torch

pytestmark = needs_torch("2.10", "the fix is for the dispatcher in C++")

LAYOUTS = [
    ((8, 3), [_StridedShard(0, split_factor=2), Shard(0)]),
    ((5, 3), [Shard(0), Shard(1)]),
    ((1,), [Shard(0), Replicate()]),  # with empty shards
]
OPTIMIZERS = [
    lambda weights: torch.optim.AdamW(weights, 0.1, foreach=True, amsgrad=True, maximize=True),
    lambda weights: torch.optim.AdamW(weights, torch.tensor(0.1), fused=True),
    lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9, weight_decay=0.1, foreach=True),
]


def tensors_on(mesh, dtype=torch.float32):
    return [distribute_tensor(torch.randn(shape, dtype=dtype), mesh, layout) for shape, layout in LAYOUTS * 2]


def all_about(tensors):
    return [
        (type(tensor), tensor._spec, tensor._version, tensor._local_tensor._version, tensor._local_tensor.tolist())
        for tensor in tensors
    ]


def counting_plans():
    propagator = DTensor._op_dispatcher.sharding_propagator
    original = propagator._propagate_tensor_meta_non_cached
    return mock.patch.object(propagator, "_propagate_tensor_meta_non_cached", wraps=original)


def observe_programs(mesh):
    torch.manual_seed(0)
    seen = []
    for make_optimizer in OPTIMIZERS:
        weights = [torch.nn.Parameter(tensor) for tensor in tensors_on(mesh)]
        optimizer = make_optimizer(weights)
        for _ in range(2):
            for weight, gradient in zip(weights, tensors_on(mesh)):
                weight.grad = gradient
            optimizer.step()
        seen.append(all_about(weights))

    a, b = tensors_on(mesh), tensors_on(mesh, torch.float64)
    terms = [DTensor.from_local(torch.randn(2) + dist.get_rank(), mesh, [Partial(), Replicate()]) for _ in range(2)]
    whole = [distribute_tensor(torch.randn(2), mesh) for _ in terms]
    integers = [tensor.long() for tensor in a[:2]]
    row = distribute_tensor(torch.randn(1, 3), mesh, [Replicate(), Shard(1)])
    for program in [
        lambda: torch._foreach_add(a, b),
        lambda: torch._foreach_mul(integers, 2) + torch._foreach_mul(integers[:1], 2.5),
        lambda: torch._foreach_norm(a[:2], 2) + torch._foreach_norm(a[:2], math.inf),
        lambda: torch._foreach_mul(terms, 3),
        lambda: torch._foreach_mul(whole, terms[0].sum()),
        lambda: torch._foreach_sqrt([a[1].abs(), terms[0].mul(0)]),
        lambda: torch._foreach_lerp_([a[1], *whole], [a[4], *terms], 0.5),
        lambda: torch._foreach_add_([a[1]], [row]),
        lambda: torch._foreach_zero_(terms),
    ]:
        results, collectives = with_collectives(program)
        seen.append((type(results), all_about(results), collectives))
    with implicit_replication():
        seen.append(all_about(torch._foreach_neg([a[1], torch.ones(3)])))
    return seen


@isolated(gloo=4)
def test_bits_specs_versions_and_collectives_are_those_of_the_usual_dispatch():
    mesh = make_mesh(2, 2)
    quick = observe_programs(mesh)
    with dtensor_fixes.disabled("foreach-planning"):
        for number, (got, want) in enumerate(zip(quick, observe_programs(mesh), strict=True)):
            assert got == want, number


@isolated(fake=4)
def test_lists_of_known_kinds_are_not_planned_and_leave_nothing_behind():
    mesh = make_mesh(2, 2)
    weights = [torch.nn.Parameter(tensor) for tensor in tensors_on(mesh)]
    if TORCH >= (2, 13):  # Before that, torch's C++ leaks references in each call that redistributes a list.
        weights += [torch.nn.Parameter(distribute_tensor(torch.ones(2), mesh)) for _ in range(2)]
    optimizer = torch.optim.AdamW(weights, foreach=True)
    pending = DTensor.from_local(torch.ones(2), mesh, [Partial(), Replicate()])

    def step(number):
        optimizer.param_groups[0]["lr"] = 1 / (number + 1)
        for weight in weights:
            weight.grad = pending if weight._spec.is_replicated() else torch.ones_like(weight)
        if number:
            weights[number % len(weights)].grad = None
        optimizer.step()

    def objects_after(numbers):
        for number in numbers:
            step(number)
        gc.collect()
        return len(gc.get_objects())

    step(0)
    with counting_plans() as planning:
        before, after = objects_after(range(1, 9)), objects_after(range(9, 49))
    assert planning.call_count == 0
    assert after - before < 40


@isolated(fake=2)
def test_a_spec_that_is_changed_in_place_is_of_another_kind():
    mesh = make_mesh(2)
    [x] = tensors = [DTensor.from_local(torch.ones(2), mesh, [Replicate()])]
    assert with_collectives(torch._foreach_sqrt, tensors)[1] == {}
    x._spec.placements = (Partial(),)
    assert with_collectives(torch._foreach_sqrt, tensors)[1] == {"all_reduce": 1}


@isolated(gloo=2)
def test_views_autograd_the_compiler_and_ranks_outside_the_mesh():
    mesh, whole = make_mesh(2), torch.randn(4, 4)
    x = distribute_tensor(whole.clone(), mesh, [Shard(0)])
    rows, stale = [x[1], x[2]], x[3]
    torch._foreach_mul_(rows, 2)
    whole[1:3] *= 2
    assert_same(x, whole, "a write through gathered views")
    torch._foreach_add_([x], 1)
    with pytest.raises(RuntimeError, match="out of date"):
        stale + 1

    leaf = x.detach().requires_grad_()
    torch._foreach_mul([leaf], [leaf])[0].sum().backward()
    assert_same(leaf.grad, 2 * (whole + 1))

    def update(weights, gradients):
        torch._foreach_addcmul_(weights, gradients, torch._foreach_abs(gradients), value=0.5)

    for dynamic in (False, True):
        weight = distribute_tensor(whole.clone(), mesh, [Shard(0)])
        compiled(update, dynamic=dynamic)([weight], [weight.clone()])
        assert_same(weight, whole + 0.5 * whole * whole.abs())

    on_first = [distribute_tensor(whole.clone(), DeviceMesh(mesh.device_type, [0]), [Shard(0)])]
    torch._foreach_add_(on_first, torch._foreach_abs(on_first))
    assert_same(on_first[0].to_local(), whole + whole.abs() if dist.get_rank() == 0 else torch.empty(0))


@isolated(gloo=2)
def test_ops_that_some_releases_have_no_strategy_for():
    mesh, whole = make_mesh(2), [torch.rand(3, 2), torch.rand(4)]
    sharded = [distribute_tensor(tensor.clone(), mesh, [Shard(0)]) for tensor in whole]
    for tensors in (sharded, whole):
        torch._foreach_erf_(tensors)
        torch._foreach_clamp_min_(tensors, [0.2, 0.4])
        torch._foreach_copy_(tensors, torch._foreach_mul(tensors, [2, 3]))
        options = {"weight_decay": 0.1, "momentum": 0, "lr": 0.1, "dampening": 0, "nesterov": False, "maximize": False}
        torch._fused_sgd_(tensors, torch._foreach_neg(tensors), [], is_first_step=True, **options)
    for got, want in zip(sharded, whole):
        assert_same(got, want)


@isolated(fake=2)
def test_autograd_hears_of_the_writes_that_stock_refuses():
    sharded, plain = distribute_tensor(torch.ones(4), make_mesh(2), [Shard(0)]), torch.ones(4)
    torch._foreach_mul_([sharded, plain], 5.0)
    assert plain._version > 0
    before = sharded._version
    torch._foreach_copy_([sharded], [sharded.clone()])
    assert sharded._version > before


@isolated(fake=2, cpu_only="its tensors are on the meta device")
def test_adding_a_tensor_does_not_read_it():
    sharded = DTensor.from_local(torch.ones(2, device="meta"), make_mesh(2), [Shard(0)])
    torch._foreach_add_([sharded], torch.ones((), device="meta"), alpha=1)  # reading a meta tensor raises


@isolated(fake=2)
def test_clearing_the_cache_of_plans_forgets_their_meshes():
    first, second = make_mesh(2), make_mesh(2)
    for mesh in (first, second):
        [root] = torch._foreach_sqrt([distribute_tensor(torch.ones(4), mesh, [Shard(0)])])
        assert root.device_mesh is mesh
        debug._clear_python_sharding_prop_cache()
        debug._clear_fast_path_sharding_prop_cache()
