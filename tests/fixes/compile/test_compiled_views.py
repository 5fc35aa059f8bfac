import torch
from torch._dynamo.testing import AotEagerAndRecordGraphs, CompileCounterWithBackend
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh, refusal
from tests.releases import TORCH, needs_torch


def views(x):
    return (
        x.view(x.size(0), -1),
        x.transpose(0, 2),
        x[:, :, 1:],
        torch.atleast_3d(x[:, :, 1]),
        torch.permute(x, (2, 0, 1)).mT,
        x.unsqueeze(3).expand(-1, -1, -1, 2),
        *x.contiguous().split(2, dim=2),
        x,
    )


def assert_same_with_gradient(function, call, x, full):
    x, full = x.detach().requires_grad_(), full.detach().requires_grad_()
    got, want = call(x), function(full)
    for index, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        assert_same(ours, theirs, f"output {index}")
    weights = [torch.randn(each.shape) for each in want]
    sum((each.full_tensor() * weight).sum() for each, weight in zip(got, weights)).backward()
    sum((each * weight).sum() for each, weight in zip(want, weights)).backward()
    assert_same(x.grad, full.grad, "gradient")


@isolated(gloo=2)
def test_views_alias_the_input_and_pass_gradients():
    full = torch.randn(6, 5, 4)
    x = distribute_tensor(full.clone(), make_mesh(2), [Shard(0)]).requires_grad_()
    call = compiled(views)
    assert_same_with_gradient(views, call, x, full)
    got = call(x)
    with torch.no_grad():
        x.mul_(2)
        for ours, eager, want in zip(got, views(x), views(full * 2)):
            assert ours.placements == eager.placements
            assert_same(ours.detach(), want, "a view after a write to the input")


@isolated(fake=2)
def test_dynamic_sizes():
    def halves(x):
        return x.view(x.size(0), 2, x.size(1) // 2)

    mesh, counter = make_mesh(2), CompileCounterWithBackend("aot_eager")
    call = compiled(halves, backend=counter, dynamic=True)
    for shape in (3, 4), (5, 8):
        x = DTensor.from_local(torch.randn(shape), mesh, [Shard(0)])
        view = call(x)
        assert view._base is x
        assert_same(view.to_local(), halves(x.to_local()))
    assert counter.frame_count == 1 or TORCH < (2, 10)  # 2.9 compiles again for every shape of a DTensor


@isolated(gloo=2)
def test_views_among_other_work():
    def function(x):
        y = x.sin()
        return y.sum(1), x.view_as(y.t().t()), y.t(), y.unsqueeze(1), x[1:]

    def write_through_view(x):
        hidden = x * 2
        call(hidden).mul_(3)
        return [hidden]

    full = torch.randn(6, 4)
    x = distribute_tensor(full, make_mesh(2), [Shard(0)])
    assert_same_with_gradient(function, compiled(function), x, full)

    call = compiled(lambda t: t.t()[None])
    assert_same_with_gradient(lambda t: [t * 6], write_through_view, x, full)


@isolated(fake=2)
def test_writes_and_grad_mode_are_eagers_and_nothing_is_gathered_twice():
    def function(x, w):
        with torch.no_grad():
            frozen = w.t()
        return x.mul_(2).t().add_(1), frozen, w.detach()[None], w[1:]

    mesh = make_mesh(2)
    x, w = (DTensor.from_local(torch.ones(2, 3), mesh, [Shard(0)]) for _ in range(2))
    backend = AotEagerAndRecordGraphs()
    updated, frozen, detached, sliced = compiled(function, backend=backend)(x, w.requires_grad_())
    assert_same(updated.to_local(), torch.full((3, 2), 3.0))
    assert updated._base is x and frozen.grad_fn is None and not detached.requires_grad and sliced.grad_fn is not None
    assert torch.is_grad_enabled()
    assert not any("all_gather" in str(node.target) for graph in backend.fw_graphs for node in graph.graph.nodes)


@isolated(fake=2)
def test_inductor():
    x = DTensor.from_local(torch.randn(2, 3), make_mesh(2), [Shard(0)])
    view = compiled(lambda t: t.t()[None], backend="inductor")(x)
    assert view._base is x
    assert_same(view.to_local(), x.to_local().t()[None])


@isolated(fake=2)
def test_a_write_to_a_gathered_slice_is_not_lost():
    x = DTensor.from_local(torch.ones(2, 3), make_mesh(2), [Shard(0)])
    with refusal(RuntimeError, match="as_strided"):
        compiled(lambda t: t[1:].mul_(2))(x)


@needs_torch("2.12", "flattening does not give a strided shard")
@isolated(gloo=2)
def test_flatten_to_a_strided_shard():
    def flatten(x):
        return [x.flatten(0, 1)]

    full = torch.randn(3, 4, 5)
    x = distribute_tensor(full, make_mesh(2), [Shard(1)])
    assert_same_with_gradient(flatten, compiled(flatten), x, full)
