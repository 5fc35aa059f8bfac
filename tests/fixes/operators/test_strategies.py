"""The ops that training runs at every step stay sharded, forward and backward, with no collective."""

import functools

import torch
import torch.nn.functional as F
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check, check_with_gradient, laid_out
from tests.releases import TORCH, needs_torch

INDEX = torch.tensor([3, 0, 0, 2])
# Each takes `x` and `y` of 7 x 4, whose rows are sharded, and a replicated index into their columns.
ACROSS_ROWS = {
    **{f.__name__: lambda x, y, i, f=f: f(x) for f in (F.hardswish, F.hardtanh, F.logsigmoid, F.softshrink, F.glu)},
    "prelu": lambda x, y, i: F.prelu(x, i.float()),
    "floor_divide": lambda x, y, i: x.detach() // y,
    "cummax": lambda x, y, i: x.detach().cummax(1).values,
    "roll": lambda x, y, i: x.roll(1, -1),
    "index_add": lambda x, y, i: x.index_add(1, i, y),
    "scatter_": lambda x, y, i: x.detach().clone().scatter_(-1, y.argsort(-1)[:, :2], 1.0),
    "scatter_reduce": lambda x, y, i: x.detach().scatter_reduce(1, (y > 0.5).long(), y, "amax"),
    "searchsorted": lambda x, y, i: torch.searchsorted(x.detach().sort(-1).values, y),
    "repeat_interleave": lambda x, y, i: x.detach().repeat_interleave(i, 1),
    "group_norm": lambda x, y, i: F.group_norm(x, 2),
    **{
        f"{loss.__name__} {reduction}": lambda x, y, i, loss=loss, reduction=reduction: loss(x, y, reduction=reduction)
        for loss in (F.mse_loss, F.huber_loss, F.smooth_l1_loss, F.soft_margin_loss, F.binary_cross_entropy)
        for reduction in ("mean", "sum", "none")
    },
}


def check_step(label, program, *pairs):
    """Compares the result and the gradient of the first operand. Returns the collectives that they took."""
    distributed, plain = ([tensors[0].detach().requires_grad_(), *tensors[1:]] for tensors in zip(*pairs))
    got, forward = with_collectives(program, *distributed)
    want, backward = program(*plain), {}
    assert_same(got, want, label)
    if want.requires_grad:
        weights = torch.randn_like(want)
        placements = [Replicate() if placement.is_partial() else placement for placement in got.placements]
        placed, _ = laid_out(got.device_mesh, weights, *placements)
        [gradient], backward = with_collectives(torch.autograd.grad, got, distributed[0], placed)
        assert_same(gradient, torch.autograd.grad(want, plain[0], weights)[0], f"gradient of {label}")
    return {**forward, **backward}


def collectives_for(name):
    """Up to 2.10, torch reduces the scalar sum of uneven shards before it divides."""
    return {"all_reduce"} if TORCH <= (2, 10) and name.endswith(" mean") else set()


def check_collectives(name, *pairs):
    """A sound plan of stock's is kept even if it gathers."""
    collectives = check_step(name, ACROSS_ROWS[name], *pairs)
    if collectives.keys() != collectives_for(name):
        with dtensor_fixes.disabled():
            _, on_stock = with_collectives(ACROSS_ROWS[name], *(distributed for distributed, _ in pairs))
        assert on_stock and collectives.keys() == on_stock.keys(), name


def check_across_rows(mesh, *placements):
    for name in ACROSS_ROWS:
        x, y = (laid_out(mesh, torch.rand(7, 4), *placements) for _ in range(2))
        check_collectives(name, x, y, laid_out(mesh, INDEX))


@isolated(gloo=2)
def test_uneven_rows():
    check_across_rows(make_mesh(2), Shard(0))


@isolated(gloo=4)
def test_rows_under_fsdp_and_tp():
    mesh = make_mesh(2, 2)
    for name in ("hardswish", "prelu", "index_add", "mse_loss mean", "huber_loss none", "group_norm"):
        x, y = (laid_out(mesh, torch.rand(9, 4), _StridedShard(0, split_factor=2), Shard(0)) for _ in range(2))
        check_collectives(name, x, y, laid_out(mesh, INDEX))


@isolated(gloo=3)
def test_a_rank_with_no_channel():
    x = laid_out(make_mesh(3), torch.randn(2, 4, 4, 4), Shard(1))
    programs = {
        "adaptive_max_pool2d": lambda x: F.adaptive_max_pool2d(x, 3),
        "avg_pool2d of one sample": lambda x: F.avg_pool2d(x[0], 2),
        "interpolate": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
        "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
    }
    if TORCH <= (2, 11):  # Later, torch takes a minute on each rank to derive a plan.
        programs["attention"] = lambda x: F.scaled_dot_product_attention(x, x, x)
    for name, program in programs.items():
        check_with_gradient(name, program, x)


@isolated(gloo=2)
def test_group_norm_of_tensors_that_were_gathered_from_uneven_shards():
    mesh = make_mesh(2)
    x, scales = (laid_out(mesh, torch.randn(2, 4, 5), placement) for placement in (Replicate(), Shard(2)))
    check_step("a gathered input", lambda x: F.group_norm(x, 2), scales)
    check_step("a gathered gradient", lambda x, scales: F.group_norm(x, 2) * scales, x, scales)


@isolated(gloo=2)
def test_embedding_bag_by_columns():
    mesh = make_mesh(2)
    operands = [laid_out(mesh, each) for each in (torch.tensor([1, 5, 2, 2, 0]), torch.tensor([0, 2]))]
    for mode in ("sum", "mean", "max"):

        def program(table, ids, offsets, mode=mode):
            return F.embedding_bag(ids, table, offsets, mode=mode)

        assert check_step(mode, program, laid_out(mesh, torch.randn(6, 5), Shard(1)), *operands) == {}


@isolated(gloo=3)
def test_bincount_takes_one_small_reduction():
    mesh = make_mesh(3)
    ids, weights = (laid_out(mesh, each, Shard(0)) for each in (torch.tensor([0, 6, 6, 1]), torch.rand(4)))
    assert with_collectives(check, "counts", lambda i: i.bincount(minlength=2), ids)[1] == {"all_reduce": 2}
    check("weights", torch.bincount, ids, weights)


@isolated(gloo=2)
def test_convolutions():
    mesh, whole = make_mesh(2), Replicate()
    for convolve, transposed in ((F.conv2d, False), (F.conv_transpose2d, True)):
        out_channels, in_channels = Shard(int(transposed)), Shard(int(not transposed))
        for name, (groups, image, weight, bias) in {
            "batch": (1, Shard(0), whole, whole),
            "output channels": (1, whole, out_channels, Shard(0)),
            "input channels": (1, Shard(1), in_channels, whole),
            "groups": (2, Shard(1), Shard(0), Shard(0)),
        }.items():

            def program(x, w, b, convolve=convolve, groups=groups):
                return convolve(x, w, b, stride=2, padding=1, groups=groups)

            x, w = (
                laid_out(mesh, torch.randn(3, 4, 5, 6), image),
                laid_out(mesh, torch.randn(4, 4 // groups, 3, 3), weight),
            )
            b = laid_out(mesh, torch.randn(4), bias)
            assert check_step(name, program, x, w, b) == {}, name
            assert check_step(f"weight, {name}", lambda w, x, b, program=program: program(x, w, b), w, x, b) == {}


@needs_torch("2.11", "interleaved rows cannot be redistributed")
@isolated(gloo=2)
def test_convolutions_by_interleaved_groups():
    mesh = make_mesh(2)
    x = laid_out(mesh, torch.randn(2, 12, 5), _StridedShard(1, split_factor=3))
    w = laid_out(mesh, torch.randn(12, 1, 3), _StridedShard(0, split_factor=3))
    for convolve in (F.conv1d, F.conv_transpose1d):
        assert check_step(convolve.__name__, functools.partial(convolve, groups=12), x, w) == {}


@isolated(gloo=2, own_processes="the threaded group cannot send and receive")
def test_convolutions_over_a_sharded_width():
    mesh = make_mesh(2)
    x, w = laid_out(mesh, torch.randn(2, 3, 6, 6), Shard(3)), laid_out(mesh, torch.randn(4, 3, 3, 3))
    b = laid_out(mesh, torch.randn(4))
    assert check_step("patches", lambda x, w, b: F.conv2d(x, w, b, stride=3), x, w, b) == {}
    check_step("borders", lambda x, w, b: F.conv2d(x, w, b, padding=1), x, w, b)
    check_step("no padding", F.conv2d, x, w, b)


@isolated(gloo=4)
def test_the_first_extremum_wins():
    mesh, whole = make_mesh(2, 2), torch.randint(2, (3, 5)).float()
    whole[1, 3:] = torch.nan
    for placements in (
        [Shard(1), Shard(1)],
        [Shard(0), Shard(1)],
        [Shard(0), Shard(0)],
        [_StridedShard(1, split_factor=2), Shard(1)],
    ):
        for x in (laid_out(mesh, each, *placements) for each in (whole, whole.nan_to_num().long())):
            for dim in (None, 0, -1):
                check(f"argmax({dim}) of {placements}", lambda x, dim=dim: x.argmax(dim), x)
                check(f"argmin({dim}) of {placements}", lambda x, dim=dim: x.argmin(dim, True), x)


@needs_torch("2.11", "LocalTensorMode is missing or cannot take uneven shards")
@isolated(fake=4)
def test_extrema_of_uneven_shards_under_local_tensor_mode():
    from torch.distributed._local_tensor import LocalTensorMode

    whole = torch.randn(4, 5)
    with LocalTensorMode(4):
        x = distribute_tensor(whole.clone(), make_mesh(2, 2), [Shard(1), Shard(0)], src_data_rank=None)
        assert torch.equal(x.argmax(0).full_tensor(), whole.argmax(0))
        assert torch.equal(x.max(0).values.full_tensor(), whole.amax(0))
