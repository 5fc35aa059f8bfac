"""A gathered view gives the present values or raises, and a write costs what it writes."""

import copy
import io
import random

import pytest
import torch
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.utils._python_dispatch import TorchDispatchMode

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check, laid_out, run_on_mesh
from tests.fixes.views.calls import calls_in
from tests.releases import TORCH, needs_torch

OUT_OF_DATE = "gathered-view-writes: this view is out of date"
VIEWS = {
    "select": lambda w: w[3],
    "flat": lambda w: w.view(-1),
    "unfold": lambda w: w.unfold(0, 2, 1),
    "of a view": lambda w: w[1:].detach()[0].t(),
}
if TORCH >= (2, 10):  # 2.9 has no strategy for it
    VIEWS["unbind"] = lambda w: w.unbind()[1]
READS = {
    "an op": lambda view: view + 1,
    "full_tensor": lambda view: view.full_tensor(),
    "to_local": lambda view: view.to_local().tolist(),
}


def step(w, **options):
    w.grad = torch.ones_like(w)
    torch.optim.AdamW([w], **options).step()


CHANGES = {
    "mul_": lambda w: w.mul_(2),
    "data": lambda w: w.data.mul_(2),
    "a column": lambda w: w[:, 1].zero_(),
    "out=": lambda w: torch.mul(w, 2, out=w),
    "to_local": lambda w: w.to_local().mul_(2),
    "foreach": lambda w: step(w, foreach=True),
    "fused": lambda w: step(w, fused=True),
}


@isolated(gloo=3)
def test_a_stale_view_raises_on_every_rank():
    mesh = make_mesh(3)
    for change in [*CHANGES.values(), compiled(lambda w: w.mul_(2).sum())]:
        w, _ = laid_out(mesh, torch.randn(4, 3), Shard(0))  # the last rank has no row
        views = [take(w) for take in VIEWS.values()]
        change(w)
        for view in views:
            for read in READS.values():
                with pytest.raises(RuntimeError, match=OUT_OF_DATE):
                    read(view)
        assert_same(w[3], w.full_tensor()[3], "a view that is taken again")


@isolated(gloo=2)
def test_copies_and_whole_tensors_stay_readable():
    w, whole = laid_out(make_mesh(2), torch.randn(4, 3), Shard(0))
    kept = w[1].clone(), w[1].full_tensor(), w[1].to_local() * 1
    w.mul_(2)
    for row in kept:
        assert_same(row, whole[1])
    kept[1].zero_()
    assert_same(w, whole * 2)


@isolated(gloo=2)
def test_a_write_through_an_earlier_local_tensor_is_noticed_when_the_view_is_gathered():
    w, _ = laid_out(make_mesh(2), torch.randn(5, 3), Shard(0))
    local, flat = w.to_local(), w.view(-1)
    local.mul_(2)
    with pytest.raises(RuntimeError, match=OUT_OF_DATE):
        flat.full_tensor()


def disjoint_slices(kv):
    k, v, corner = kv[0][:3], kv[1][:3], kv[1, 3:, :2]
    k.mul_(2), v.mul_(3), kv[1, :, 2:].mul_(1), kv[0, 3].zero_()
    return torch.cat([k.flatten(), corner.flatten(), kv.flatten()])


def written_and_assigned(x):
    rows = x[:, 1:3]
    rows += 1
    x[:, 1:3] = rows
    return rows * x[:, :2]


@isolated(gloo=3)
def test_a_write_elsewhere_leaves_a_view_alone():
    mesh = make_mesh(3)
    for rows, columns in [(4, 4), (6, 4), (6, 6)]:
        check(f"{rows} rows", disjoint_slices, laid_out(mesh, torch.randn(2, rows, columns), Shard(1)))


@isolated(gloo=2)
def test_compiled_views():
    def stale(x):
        y = x.sin()
        row = y[:, 1]
        y.mul_(2)
        return row + 1

    def two_halves(x):
        y = x.sin()
        first, second = y[:, :2], y[:, 2:]
        first.mul_(2), second.mul_(3)
        return first + second + y[:, 1:3]

    x, whole = laid_out(make_mesh(2), torch.randn(2, 4, 4), Shard(1))
    for program in (two_halves, lambda x: written_and_assigned(x.sin())):
        assert_same(compiled(program)(x), program(whole))
    with pytest.raises(RuntimeError, match=OUT_OF_DATE):
        compiled(stale)(x)


@isolated(gloo=2)
def test_slices_of_an_expanded_tensor():
    def program(x):
        wide = x[:, None].expand(4, 3, 2)
        rows = wide[1:3]
        rows[:, 2].mul_(2)
        wide[3:].fill_(5)
        wide[:1, 1, 1:].neg_()
        return torch.cat([rows.sum(1), x])

    check("expanded", program, laid_out(make_mesh(2), torch.randn(4, 2), Shard(0)))


@needs_torch("2.10", "an index that takes everything calls alias, which has no strategy")
@isolated(gloo=2)
def test_inference_mode_copies_and_aliases_as_a_plain_tensor_does():
    mesh = make_mesh(2)
    reshapes = [
        lambda x: x.transpose(1, 2).reshape(2, 5, -1),
        lambda x: x.reshape(6, 5, 4),
        lambda x: x.flatten(1),
        lambda x: x[..., :2].flatten(1),
        lambda x: x.transpose(1, 2)[:, :, 1:].contiguous(),
        lambda x: x.transpose(1, 2)[:, :, :3].reshape(-1),
        lambda x: x[..., :2][:, :3].ravel(),
        lambda x: x[:, :3].reshape(-1),
    ]
    for number, reshape in enumerate(reshapes):
        with torch.inference_mode():
            pair = laid_out(mesh, torch.randn(2, 3, 5, 4), Shard(1))
            check(f"reshape {number}", lambda x, reshape=reshape: (reshape(x).add_(1), x)[1], pair)


def draw_view(rng, shape):
    bounds = [sorted(rng.sample(range(size + 1), 2)) for size in shape]
    index = [rng.choice([slice(None), slice(*ends), slice(*ends, 2), ends[0]]) for ends in bounds]
    if rng.random() < 0.3:
        return lambda x: x.transpose(0, 2)[tuple(reversed(index))]
    return lambda x: x[tuple(index)]


@needs_torch("2.10", "an index that takes everything calls alias, which has no strategy")
@pytest.mark.parametrize("shape", [(3,), (2, 2)], ids=str)
def test_random_views_and_writes(shape):
    """Each rank drops other views, and all must still agree on those that they share."""

    def on(mesh):
        rng, own_rng, current = random.Random(0), random.Random(mesh.get_rank()), 0
        for _ in range(25):
            placements = [rng.choice([Shard(0), Shard(1), Replicate()]) for _ in shape]
            x, whole = laid_out(mesh, torch.randn(rng.choice([(4, 5, 3), (6, 12, 6)])), *placements)
            takes = [draw_view(rng, whole.shape) for _ in range(7)]
            views = [(take(x), take(whole)) for take in takes]
            spare = [pair for pair in views[4:] if own_rng.random() < 0.5]
            del views[4:]
            for view, plain in rng.sample(views, 4):
                is_stale = torch.tensor(float("Stale" in type(view._local_tensor).__name__))
                torch.distributed.all_reduce(is_stale)
                assert is_stale.item() in (0, mesh.size())
                if not is_stale:
                    view.add_(1), plain.add_(1)
                    assert_same(view, plain, f"a view on {placements}")
                    current += 1
            assert_same(x, whole, f"the base on {placements}")
            del spare
        assert current > 60

    run_on_mesh(shape, on)


@isolated(gloo=2)
def test_one_op_may_not_write_to_copies_that_overlap():
    w, _ = laid_out(make_mesh(2), torch.randn(4, 3), Shard(0))
    with pytest.raises(RuntimeError, match="one after the other"):
        torch._foreach_add_([w[:2], w[1:3]], 1)


@isolated(gloo=2)
def test_the_local_tensor_of_a_view_serves_as_a_plain_one():
    mesh = make_mesh(2)
    w, whole = laid_out(mesh, torch.randn(4, 3), Shard(0))
    local, file = w[1:3].to_local(), io.BytesIO()
    torch.save(local, file)
    again = DTensor.from_local(local, mesh, [Replicate()])
    results = local + 0, copy.deepcopy(local), torch.load(io.BytesIO(file.getvalue())), again._local_tensor
    for result in (*results, compiled(lambda x: x * 1)(local).clone(), compiled(lambda x: x.to_local() * 1)(again)):
        assert_same(result, whole[1:3])
    assert {type(result) for result in results} == {torch.Tensor} and repr(local) == repr(whole[1:3])
    assert local.cpu().numpy().tolist() == local.tolist() == whole[1:3].tolist()
    leaf = w.detach().requires_grad_()
    leaf[1:3].to_local()[0].sum().backward()
    assert_same(leaf.grad.sum(1), torch.tensor([0.0, 3, 0, 0]))


@isolated(gloo=2)
def test_what_leaves_the_elements_of_a_view_alone_is_not_held_against_it():
    mesh = make_mesh(2)
    w, whole = laid_out(mesh, torch.randn(4, 3), Shard(0))
    w.grad = torch.ones_like(w)
    row, corner, gradient = w[3], w[3, :2], w.grad[0]
    if mesh.get_rank() == 0:
        w.to_local()[0] = 0
    assert_same(row, whole[3])
    w.to_local()[:, 2:].zero_()
    assert_same(corner, whole[3, :2])
    torch.optim.AdamW([w], fused=True).step()
    assert_same(gradient + torch.zeros_like(row), torch.ones(3))
    assert OUT_OF_DATE in repr(row) and f"{gradient[0].to_local():.1f}" == "1.0"
    with torch.no_grad():
        w.grad.to_local().data = torch.zeros(2, 3)
    assert_same(w.grad, torch.zeros(4, 3))


@isolated(gloo=2)
def test_gradients_and_parameters_that_were_cut_from_a_freed_tensor_do_not_keep_communicating():
    mesh = make_mesh(2)
    halves = [torch.nn.Parameter(laid_out(mesh, torch.randn(32, 512), Shard(0))[0]) for _ in range(2)]
    gradient, _ = laid_out(mesh, torch.randn(64, 512), Shard(0))
    torch.cat(halves).redistribute(placements=[Shard(0)]).backward(gradient)
    parts = [torch.nn.Parameter(part) for part in laid_out(mesh, torch.randn(64, 512), Shard(0))[0].chunk(2)]
    with torch.no_grad():
        parts[0].mul_(2)
        for tensor in (*parts, halves[0].grad):
            assert with_collectives(tensor.mul_, 2)[1] == {}


class ElementsTouched(TorchDispatchMode):
    most = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        result = func(*args, **(kwargs or {}))
        if not func.is_view and torch.Tag.inplace_view not in func.tags and isinstance(result, torch.Tensor):
            written = args[2] if func is torch.ops.aten.index_put_.default else result
            self.most = max(self.most, written.numel())
        return result


@isolated(fake=2)
def test_a_write_touches_no_more_than_it_writes():
    logits = DTensor.from_local(torch.ones(4, 64, 64), make_mesh(2), [Shard(1)])
    for take in (lambda x: x[:, 0], lambda x: x.diagonal(0, 1, 2), lambda x: x[:, 1:3, ::2]):
        view = take(logits)
        with ElementsTouched() as touched:
            collectives = with_collectives(view.div_, 2)[1]
        assert touched.most <= view.numel() and sum(collectives.values()) == (not view.placements[0].is_replicate())


@isolated(fake=2)
def test_a_write_takes_no_longer_among_many_views():
    mesh, counts = make_mesh(2), []
    for take in (lambda x, n: x[:, n], lambda x, n: x[n][:4]):
        x = DTensor.from_local(torch.ones(200, 100), mesh, [Shard(1)])
        for count in (10, 200):
            views = [take(x, n) for n in range(count)]
            for view in views:
                view.mul_(2)
            counts.append(calls_in(lambda views=views: views[5].mul_(2)))
    assert counts[0] == counts[1] and counts[2] == counts[3]
