import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.distributed.tensor import Replicate, Shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.fixes.pending import check, check_with_gradient, laid_out
from tests.releases import needs_torch


@isolated(gloo=2, own_processes="the warning comes once per process")
def test_one_warning_names_the_op_the_bytes_and_the_line():
    x = laid_out(make_mesh(2), torch.randn(5, 3), Shard(0))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            check("nonzero", torch.nonzero, x)
        check("replicated", torch.unique, laid_out(make_mesh(2), torch.tensor([2, 1, 2])))
    [message] = [str(each.message) for each in caught if "gathered" in str(each.message)]
    assert "aten.nonzero.default" in message and " 60 bytes" in message and "tests/fixes/pending.py:" in message


@isolated(gloo=2)
def test_shapes_that_depend_on_data_and_ops_that_write():
    mesh = make_mesh(2)
    x = laid_out(mesh, torch.randn(5, 3), Shard(0))
    check_with_gradient("a mask", lambda x: x[x[:, 0] > 0] * 2, x)
    check("masked_scatter_", lambda x: (x[1:].masked_scatter_(x[1:] > 0, x * 2), x)[1], x)
    assert x[0].placements == (Shard(0),)


@isolated(gloo=2)
def test_reshapes_that_view_cannot_shard():
    mesh = make_mesh(2)
    weight = laid_out(mesh, torch.randn(4, 8))
    for shape in ((2, 1, 8), (2, 3, 8)):
        check(f"linear of {shape}", F.linear, laid_out(mesh, torch.randn(shape), Shard(1)), weight)
    x = laid_out(mesh, torch.randn(3, 5), Shard(1))
    check("a write", lambda x: (x.flatten()[::2].zero_(), x)[1], x)
    check_with_gradient("expand", lambda x: x[None].expand(2, 3, 5).flatten(), x)


@isolated(gloo=2)
def test_what_stays_an_error():
    @torch.library.custom_op("fallback::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    double.register_fake(torch.empty_like)
    x, whole = laid_out(make_mesh(2), torch.rand(4, 3), Shard(0))
    for call, message in [
        (lambda: double(x), "sharding strategy"),
        (lambda: torch.poisson(x), "sharding strategy"),
        (lambda: x + whole, "mixed torch.Tensor and DTensor"),
        (lambda: x.view(5), "shape|size|propagation failed"),
        (lambda: x @ x, "same reduction dim"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()


@isolated(gloo=2)
def test_plain_tensors_are_replicated_in_torchs_formulas_alone():
    x = laid_out(make_mesh(2), torch.rand(4, 4) + 0.5, Shard(0))
    programs = (
        torch.prod,
        torch.trace,
        lambda x: x.cummax(1).values,
        lambda x: x.max(1).values,
        lambda x: x.sort().values,
    )
    for program in programs:
        check_with_gradient(program.__name__, program, x)
    spoilt = x[1].clone().fill_diagonal_(torch.nan)
    check_with_gradient("NaNs", lambda x: x.prod(1), laid_out(x[0].device_mesh, spoilt, Shard(1)))
    leaf = x[0].detach().requires_grad_()
    leaf.register_hook(lambda gradient: gradient * x[1])
    with pytest.raises(RuntimeError, match="got mixed"):
        leaf.prod().backward()
    with pytest.raises(RuntimeError, match="got mixed"):
        x[0] * x[1]


@isolated(gloo=4)
def test_clipping_across_meshes():
    mesh = make_mesh(2, 2, names=("dp", "ep"))
    layouts = [(mesh["dp"], Shard(0)), (mesh, Shard(1), Shard(0)), (mesh["dp"], Replicate())]
    for order, foreach in [(2, True), (1, False), (torch.inf, None)]:
        gradients = zip(*(laid_out(on, torch.randn(5, 4), *placements) for on, *placements in layouts))
        sides = [[torch.nn.Parameter(each.clone()) for each in side] for side in gradients]
        for weight in (*sides[0], *sides[1]):
            weight.grad = weight.detach().clone()
        assert_same(*(torch.nn.utils.clip_grad_norm_(iter(side), 0.5, order, foreach=foreach) for side in sides))
        for got, want in zip(*sides):
            assert_same(got.grad, want.grad, f"order {order}")


@needs_torch("2.11", "stock cannot compile it whole")
@isolated()
def test_clipping_plain_gradients_compiles_whole():
    weight = torch.nn.Parameter(torch.ones(4))
    weight.grad = torch.ones(4)
    clip = torch.compile(lambda: torch.nn.utils.clip_grad_norm_([weight], 1.0), fullgraph=True, backend="aot_eager")
    assert_same(clip(), torch.tensor(2.0))
