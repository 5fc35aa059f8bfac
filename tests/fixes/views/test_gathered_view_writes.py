import gc

import pytest
import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard
from torch.multiprocessing.reductions import StorageWeakRef

from dtensor_fixes.fixes.views.gathered_view_writes.copies import GATHERED_COPIES
from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check, check_with_gradient, laid_out, pending, run_on_mesh
from tests.releases import TORCH, needs_torch


def take_three_then_write(w):
    parts = w[:1], w.data[1:3], w[2:]
    for part in parts:
        part.add_(1).mul_(2)


def add_in_place(w):
    w[1:3] += w[0]


def swap_rows(w):
    w[0], w[3] = w[3], w[0]


def local_of(view):
    return view.to_local() if isinstance(view, DTensor) else view


WRITES = {
    "select": lambda w: w[3].zero_(),
    "select from the end": lambda w: w[:, -1].fill_(2),
    "slice with a step": lambda w: w[1::2].mul_(2),
    "narrow": lambda w: w.narrow(0, 1, 2).neg_(),
    "split": lambda w: [part.add_(n) for n, part in enumerate(w.split(3))],
    "chunk": lambda w: w.chunk(2, 1)[1].exp_(),
    "transpose": lambda w: w.t()[1:, :2].sub_(3),
    "diagonal": lambda w: w.diagonal(1).fill_(1),
    "view of a view": lambda w: w[1:][:2, 1:4][1].fill_(7),
    "data": lambda w: w.data[1:3].data.add_(1),
    "detach": lambda w: w[:2].detach().zero_(),
    "copy_": lambda w: w[:2].copy_(w[2:4] * 2),
    "assignment": lambda w: w.__setitem__(slice(-2, None), w[:-2].mean(0)),
    "one element": lambda w: w.__setitem__((3, 4), 5.0),
    "+=": add_in_place,
    "foreach": lambda w: torch._foreach_mul_([w[0], w[2:4]], 3),
    "out=": lambda w: torch.mul(w[2:4], 2, out=w[:2]),
    "a scan": lambda w: w[1:].cumsum_(0),
    "views that overlap": take_three_then_write,
    "flat slice": lambda w: w.view(-1)[3:-4].mul_(2),
    "flat slice with a step": lambda w: w.view(-1)[1::3].mul_(2),
    "windows": lambda w: w.unfold(0, 2, 2)[1].add_(1),
    "to_local": lambda w: local_of(w[1:3, 1:3]).mul_(2),
    "a view of to_local": lambda w: local_of(w[1:3, 1:3]).data.t().__setitem__(..., 4.0),
    "a swap": swap_rows,
    "nothing": lambda w: w[2:2].add_(1),
    "eye_": torch.nn.init.eye_,
}
if TORCH >= (2, 10):  # 2.9 has no strategy for it
    WRITES["unbind"] = lambda w: [row.add_(n) for n, row in enumerate(w.unbind(1))]


def check_writes(make, but=()):
    for name, write in WRITES.items():
        if name in but:
            continue
        x, whole = make()
        placements = x.placements
        write(x), write(whole)
        assert x.placements == placements
        assert_same(x, whole, f"{name} on {placements}")


@pytest.mark.parametrize("shape", [(3,), (2, 2)], ids=str)
def test_every_write_reaches_the_base(shape):
    def on(mesh):
        # Four rows leave the last of three ranks with none.
        layouts = [(4, [Shard(0)]), (7, [Shard(1)])]
        if mesh.ndim == 2:
            layouts = [(7, [_StridedShard(0, split_factor=2), Shard(0)]), (5, [Shard(1), Shard(0)])]
            layouts += [(9, [Replicate(), _StridedShard(0, split_factor=2)])] if TORCH >= (2, 11) else []
        for rows, placements in layouts:
            check_writes(lambda rows=rows, placements=placements: laid_out(mesh, torch.randn(rows, 5), *placements))

    run_on_mesh(shape, on)


@isolated(gloo=2)
def test_a_partial_base_and_inference_mode():
    mesh = make_mesh(2)
    check_writes(lambda: pending(mesh, "sum", (4, 5)), but=("to_local", "a view of to_local"))
    with torch.inference_mode():
        check_writes(lambda: laid_out(mesh, torch.randn(5, 5), Shard(0)))


@isolated(gloo=2)
def test_writing_back_takes_no_collective():
    x, _ = laid_out(make_mesh(2), torch.randn(5, 3), Shard(0))
    row = x[3]
    assert with_collectives(row.zero_)[1] == {}


@isolated(gloo=2)
def test_a_reduction_into_a_view():
    mesh = make_mesh(2)
    for placement in (Shard(0), Replicate()):
        pairs = laid_out(mesh, torch.randn(4, 3), placement), laid_out(mesh, torch.randn(6, 3), Shard(0))
        check(str(placement), lambda w, rows: (torch.sum(rows, 0, out=w[1]), w)[1], *pairs)


@isolated(gloo=2)
def test_out_into_an_alias_of_a_pending_sum():
    def into_the_base(x):
        row = x[1]
        torch.mul(x + 1, 2, out=x)
        return row

    mesh = make_mesh(2)
    for name, program in {
        "data": lambda x: (torch.mul(x[:1] + 1, 2, out=x[:1].data), x)[1],
        "slice": lambda x: (torch.mul(x[:1] + 1, 2, out=x[:1]), x)[1],
        "base": into_the_base,
    }.items():
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                whole = torch.randn(4, 3)
                check(f"{name} under {mode}", program, (DTensor.from_local(whole / 2, mesh, [Partial()]), whole))


@isolated(gloo=2)
def test_gradients():
    def program(x):
        y = x.sin()
        y[1:4].mul_(3)
        y[0] = y[-1] + x[2]
        y[2:][::2, 1].neg_()
        return y * x

    for placement in (Shard(0), Shard(1)):
        check_with_gradient(str(placement), program, laid_out(make_mesh(2), torch.randn(7, 3), placement))


@isolated(gloo=2)
def test_a_write_after_the_base_has_changed_is_refused():
    changes = [lambda x: x.mul_(2), lambda x: x.data.mul_(2), lambda x: x.to_local().mul_(2)]
    for change in [*changes, compiled(lambda x: x.mul_(2).sum())]:
        x, whole = laid_out(make_mesh(2), torch.randn(4, 3), Shard(0))
        row = x[1]
        change(x)
        with pytest.raises(RuntimeError, match=r"aten\.select.*Take the view again"):
            row.add_(1)
        assert_same(x, whole * 2)


@isolated(gloo=2)
def test_compiled_writes():
    def to_an_input(x):
        x[1:3].mul_(2)
        return x * 1

    def to_an_activation(x):
        y = x.sin()
        y[3].zero_()
        return y

    for program in (to_an_input, to_an_activation, lambda x: x.sin()[1:].relu_()):
        x, whole = laid_out(make_mesh(2), torch.randn(5, 3), Shard(0))
        assert_same(compiled(program)(x), program(whole), program.__name__)
        assert_same(x, whole, f"the input of {program.__name__}")
    with pytest.raises(RuntimeError, match=r"aten\.slice.*take the view inside"):
        compiled(lambda view: view.mul_(2).sum())(x[1:3])


@isolated(gloo=2)
def test_a_write_after_a_graph_break():
    def program(x):
        y = x.sin()
        rows = y[1:4]
        torch._dynamo.graph_break()
        return y, rows

    x, whole = laid_out(make_mesh(2), torch.randn(5, 3), Shard(0))
    (got, got_rows), (want, want_rows) = compiled(program, fullgraph=False)(x), program(whole)
    got_rows.zero_(), want_rows.zero_()
    assert_same(got, want)


@isolated(fake=2)
def test_nothing_is_kept_alive():
    gc.disable()
    x = DTensor.from_local(torch.ones(2, 3), make_mesh(2), [Shard(0)]) * 1
    row = x[1].detach()
    base, copy = (StorageWeakRef(tensor._local_tensor.untyped_storage()) for tensor in (x, row))
    del x
    assert base.expired()
    del row
    assert copy.expired() and not GATHERED_COPIES.by_storage and not GATHERED_COPIES.by_base


def check_alias(label, take_view, x, whole):
    view, collectives = with_collectives(take_view, x)
    assert collectives == {}, label
    x.add_(x), whole.add_(whole)
    assert_same(view, take_view(whole), label)


@needs_torch("2.10", "a strided shard is planned as a plain one")
@isolated(gloo=4)
def test_views_that_need_no_communication_stay_aliases():
    mesh = make_mesh(2, 2)
    fsdp_tp = _StridedShard(1, split_factor=2), Shard(1)
    check_alias("t", torch.t, *laid_out(mesh, torch.randn(3, 7), *fsdp_tp))
    check_alias("select", lambda x: x[1], *laid_out(mesh, torch.randn(3, 7), *fsdp_tp))
    check_alias("dtype", lambda x: x.view(torch.float32), *pending(mesh, "sum"))


@needs_torch("2.12", "these reshapes are refused")
@isolated(gloo=4)
def test_reshapes_that_need_no_communication_stay_aliases():
    mesh = make_mesh(2, 2)
    x = laid_out(mesh, torch.randn(8, 8, 4), _StridedShard(1, split_factor=2), Shard(1))
    check_alias("flat", lambda x: x.view(-1), *x)
    x = laid_out(mesh, torch.randn(8, 8, 4), Shard(1), Replicate())
    check_alias("regrouped", lambda x: x.view(64, 4).view(4, 16, 4), *x)
