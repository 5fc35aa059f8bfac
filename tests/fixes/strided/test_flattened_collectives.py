import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.releases import needs_torch

pytestmark = needs_torch("2.11", "collectives are never merged")

R, P, S = Replicate(), Partial(), Shard(0)


def flattened_mesh(*shape):
    """A mesh whose last two dimensions have been flattened."""
    names = ("a", "b", "c")[-len(shape) :]
    mesh = make_mesh(*shape, names=names)
    (mesh["b", "c"] if len(shape) > 2 else mesh)._flatten("bc")
    return mesh


def from_every_rank(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def chunks(tensor, count):
    return [*tensor.chunk(count), *[tensor[:0]] * count][:count]


def spread(full, mesh, placements):
    """`full` as a DTensor, with each Partial holding all of it on its first rank."""
    whole = distribute_tensor(full, mesh, [R if each == P else each for each in placements], src_data_rank=None)
    holds_it = all(index == 0 for index, each in zip(mesh.get_coordinate(), placements) if each == P)
    return DTensor.from_local(whole.to_local() * holds_it, mesh, placements, shape=full.shape, stride=full.stride())


def compare_with_stock(mesh, source, target, lengths):
    """Right on all ranks, by one path, and by stock's collectives wherever stock is right. Returns where it is not."""

    def redistribute(length):
        full = torch.arange(1.0, 2 * length + 1).view(length, 2)
        got, collectives = with_collectives(spread(full, mesh, source).redistribute, mesh, target)
        return torch.equal(got.to_local(), spread(full, mesh, target).to_local()), collectives

    patched = from_every_rank([redistribute(length) for length in lengths])
    assert all(results == patched[0] for results in patched), "ranks differ"
    assert all(is_right for is_right, _ in patched[0]), patched[0]
    with dtensor_fixes.disabled("flattened-collectives"):
        stock = from_every_rank([redistribute(length) for length in lengths])
    wrong = []
    for length, ours, *theirs in zip(lengths, patched[0], *stock):
        if all(is_right for is_right, _ in theirs):
            assert theirs[0] == ours, length
        else:
            wrong.append(length)
    return wrong


@pytest.mark.parametrize(("shape", "wrong_on_stock"), [((2, 2), [2, 9]), ((3, 2), [2, 7, 9])])
def test_gather_and_reduce_scatter(shape, wrong_on_stock):
    @isolated(gloo=shape[0] * shape[1])
    def run():
        mesh = flattened_mesh(*shape)
        assert compare_with_stock(mesh, [S, S], [R, R], [1, 2, 7, 9, 11, 12]) == wrong_on_stock
        assert compare_with_stock(mesh, [P, P], [S, S], [9, 12]) == []
        assert compare_with_stock(mesh, [P, P], [R, R], [9]) == []

    run()


@isolated(gloo=8)
def test_below_an_outer_shard():
    mesh = flattened_mesh(2, 2, 2)
    assert compare_with_stock(mesh, [S, S, S], [S, R, R], [14, 16, 17]) == [17]
    assert compare_with_stock(mesh, [R, P, P], [S, S, S], [12, 16]) == [12]


@isolated(gloo=2)
def test_an_average_over_one_rank_does_not_turn_a_sum_into_an_average():
    x = DTensor.from_local(torch.ones(2), flattened_mesh(1, 2), [Partial("avg"), P])
    assert_same(x, torch.full((2,), 2.0))


@isolated(gloo=4)
def test_compiled_with_gradients():
    mesh = flattened_mesh(2, 2)
    full, upstream = torch.randn(3, 9), torch.randn(3, 9)
    x = distribute_tensor(full, mesh, [Shard(1), Shard(1)]).requires_grad_()
    y = compiled(lambda t: t.redistribute(mesh, [R, R]))(x)
    y.backward(distribute_tensor(upstream, mesh, [R, R]))
    assert_same(y, full)
    assert_same(x.grad, upstream)


@isolated(fake=6)
def test_a_gather_merges_exactly_when_both_cuts_agree():
    mesh = flattened_mesh(3, 2)
    for length in range(1, 26):
        rows = torch.ones(length)
        nested = [len(inner) for outer in chunks(rows, 3) for inner in chunks(outer, 2)]
        _, collectives = with_collectives(spread(rows, mesh, [S, S]).full_tensor)
        assert sum(collectives.values()) == (1 if nested == [len(each) for each in chunks(rows, 6)] else 2), length


@isolated(fake=4)
def test_an_unbacked_length_merges_only_if_it_is_known_to_divide():
    from torch.distributed.tensor._redistribute import _optimize_transform_infos, _TransformInfo
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    mesh, env = flattened_mesh(2, 2), ShapeEnv()
    u0 = env.create_unbacked_symint()
    for length, collectives in (u0, 2), (4 * u0, 1):
        steps = [_TransformInfo(1, (S, R), [(length + 1) // 2]), _TransformInfo(0, (S, R), [length])]
        assert len(_optimize_transform_infos(steps, mesh, (S, S), (R, R))) == collectives
    assert not env.guards and not any(env.deferred_runtime_asserts.values())
