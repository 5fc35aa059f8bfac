"""Uneven FSDP + TP, for all the fixes that put its rows in order. The oracle is what `fully_shard` holds."""

import itertools
import re

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, _utils, distribute_tensor, zeros
from torch.distributed.tensor._utils import _compute_local_shape_and_global_offset as shape_and_offset

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh, refusal, shared_folder
from dtensor_fixes.sharding.strided_boxes import box_view
from tests.programs import REPOSITORY
from tests.releases import needs_torch
from tests.strided_oracle import cut_by_chunk, fsdp_over_tp, left_to_right, numbered, strided


@pytest.mark.parametrize("rows", [1, 5, 13, 24, 32001, 50257, 151665])
def test_offsets_follow_tp_then_fsdp(rows):
    for dp, tp in itertools.product(range(4), range(2)):
        held = cut_by_chunk(cut_by_chunk(torch.arange(rows), 2, tp), 4, dp)
        got = shape_and_offset((rows, 3), (2, 4, 2), [1, dp, tp], [Replicate(), strided(0, 2), Shard(0)])
        assert got == ((len(held), 3), (int(held[0]) if len(held) else rows, 0))


@needs_torch("2.16", "there is no compute_local_shape_and_chunks")
@pytest.mark.parametrize("rows", [1, 7, 12, 13, 50257])
def test_chunks_follow_tp_then_fsdp_and_keep_their_number(rows):
    full, placements = numbered(rows, 7), [strided(0, 2), strided(1, 3), Shard(0)]
    for dp, cp, tp in itertools.product(range(3), range(2), range(2)):
        held = cut_by_chunk(cut_by_chunk(cut_by_chunk(full, 2, tp), 3, dp), 2, cp, factor=3, dim=1)
        shape, *chunks = _utils._compute_local_shape_and_chunks(full.shape, (3, 2, 2), [dp, cp, tp], placements)
        assert [len(field) for field in chunks] == [6, 6, 6]
        local = torch.zeros(shape)
        for global_offsets, local_offsets, sizes in zip(*chunks):
            box_view(local, local_offsets, sizes).add_(box_view(full, global_offsets, sizes))
        assert_same(local, held)


def assert_agrees_with_fully_shard(mesh, rows):
    full = numbered(rows, 2)
    weight = fsdp_over_tp(full, mesh).weight.detach()
    held = weight.to_local().clone()
    assert_same(weight, full, "full_tensor")
    assert zeros(rows, 2, device_mesh=mesh, placements=weight.placements).to_local().shape == held.shape

    assert_same(distribute_tensor(full, mesh, weight.placements, src_data_rank=None).to_local(), held, "local cut")
    mine = full.clone() if mesh.get_rank() == 0 else -full
    assert_same(distribute_tensor(mine, mesh, weight.placements).to_local(), held, "scatter")
    if mesh.ndim == 2:  # a replicated mesh dimension broadcasts into the argument, on stock too
        assert_same(mine, full if mesh.get_rank() == 0 else -full, "the argument")

    whole = distribute_tensor(full, mesh, src_data_rank=None)
    assert_same(whole.redistribute(placements=weight.placements).to_local(), held, "from Replicate")
    tp_only = [Replicate()] * (mesh.ndim - 1) + [Shard(0)]
    assert_same(weight.redistribute(placements=tp_only).to_local(), left_to_right(full, mesh, tp_only), "to TP")

    for broadcast in (False, True):
        layer = fsdp_over_tp(full * 0, mesh)
        options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=broadcast)
        set_model_state_dict(layer, {"weight": full.clone()}, options=options)
        assert_same(layer.weight.detach().to_local(), held, f"full state dict, {broadcast=}")

    loaded = {"plain": torch.zeros_like(full), "sharded": torch.zeros_like(weight)}
    dcp.save({"plain": weight, "sharded": full}, checkpoint_id=shared_folder() / str(rows))
    dcp.load(loaded, checkpoint_id=shared_folder() / str(rows))
    assert_same(loaded["plain"], full, "saved")
    assert_same(loaded["sharded"].to_local(), held, "loaded")


# On a 2 x 2 mesh, cutting from left to right happens to give the same rows for every size.
@isolated(gloo=6, own_processes="broadcast_from_rank0 fails on the threaded group")
def test_fsdp_over_tp():
    mesh = make_mesh(3, 2, names=("dp", "tp"))
    for rows in (3, 7, 12, 13):
        assert_agrees_with_fully_shard(mesh, rows)


@isolated(gloo=12, own_processes="broadcast_from_rank0 fails on the threaded group")
def test_hsdp_over_tp():
    assert_agrees_with_fully_shard(make_mesh(2, 3, 2, names=("replicate", "dp", "tp")), 7)


@isolated(gloo=6)
def test_other_dims_gradients_and_partial_sources():
    mesh, full = make_mesh(3, 2), numbered(2, 7)
    dp, tp = mesh.get_coordinate()
    held = cut_by_chunk(cut_by_chunk(full, 2, tp, dim=1), 3, dp, dim=1)
    placements = (strided(1, 2), Shard(1))

    x = distribute_tensor(full.clone().requires_grad_(), mesh, [strided(-1, 2), Shard(-1)])
    assert repr(x.placements) == repr(placements)
    (x.full_tensor() * full).sum().backward()
    assert_same(x.grad.to_local(), held, "gradient")

    partial = DTensor.from_local(full, mesh, [Partial(), Partial()])
    assert_same(partial.redistribute(placements=placements).to_local(), held * 6, "from Partial")
    with refusal(RuntimeError, match="leaf"):
        distribute_tensor(full.requires_grad_() * 2, mesh, placements)


@needs_torch("2.10", "a view does not keep a _StridedShard apart from a Shard")
@isolated(gloo=6)
def test_a_view_keeps_the_order():
    mesh = make_mesh(3, 2, names=("dp", "tp"))
    for rows in (7, 13):
        full = numbered(rows, 4)
        assert_same(fsdp_over_tp(full, mesh).weight.detach().view(rows, 2, 2), full.view(rows, 2, 2))


@needs_torch("2.10", "the documented function describes later releases")
def test_the_documented_check_names_the_ranks_that_stock_gets_wrong():
    page = (REPOSITORY / "docs" / "strided-shards.md").read_text()
    documented = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], documented)

    def boxes(rows):
        return {at: shape_and_offset((rows,), (4, 2), list(at), [strided(0, 2), Shard(0)]) for at in coordinates}

    coordinates, sizes = list(itertools.product(range(4), range(2))), (9, 17, 24, 32001)
    with dtensor_fixes.disabled():
        stock = {rows: boxes(rows) for rows in sizes}
    for rows in sizes:
        wrong = [at for at, box in boxes(rows).items() if box != stock[rows][at]]
        assert documented["misplaced_ranks"](rows, dp=4, tp=2) == wrong
