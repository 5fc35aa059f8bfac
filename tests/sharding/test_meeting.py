"""A rank that runs alone what stock refuses is told so, and starts no collective."""

import datetime
import logging.handlers
import time

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Replicate, Shard

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from dtensor_fixes.sharding import meeting
from tests.fixes.pending import check, laid_out

REFUSED_ON_STOCK = {
    "nonzero": lambda x: x.isnan().nonzero(),
    "a view": lambda x: x.view(-1),
    "in place": lambda x: x.cumsum_(0),
    "bincount": lambda x: x[:, 0].abs().long().bincount(),
    "compiled": lambda x: compiled(torch.nonzero)(x),
}
REAL_GROUPS = "it asks a gloo group for its timeout and its count of collectives"


def impatient_mesh():
    group = dist.new_group(timeout=datetime.timedelta(seconds=1))
    return DeviceMesh.from_group(group, "cpu"), group._get_sequence_number_for_group


@isolated(gloo=2, own_processes=REAL_GROUPS)
def test_a_lone_rank_raises_and_the_ranks_can_meet_afterwards():
    mesh, count_collectives = impatient_mesh()
    x, before = laid_out(mesh, torch.randn(5, 3), Shard(0))[0], count_collectives()
    if dist.get_rank() == 0:
        for call in REFUSED_ON_STOCK.values():
            with pytest.raises(RuntimeError, match=r"needs a collective, and rank 0 has waited in vain"):
                call(x)
    dist.barrier()
    assert count_collectives() == before
    check("together", torch.nonzero, laid_out(make_mesh(2), torch.randn(5, 3), Shard(0)))


@isolated(gloo=2, own_processes=REAL_GROUPS)
def test_a_rank_that_waits_names_the_line_and_the_way_out():
    x, _ = laid_out(impatient_mesh()[0], torch.randn(4, 3), Shard(0))
    meeting._SECONDS_BEFORE_WARNING = 0.1
    meeting.meeting_logger.addHandler(log := logging.handlers.BufferingHandler(10))
    if dist.get_rank() == 1:
        with pytest.raises(RuntimeError):
            x.nonzero()
        [message] = [record.getMessage() for record in log.buffer]
        assert message.startswith(f"gather-fallback: aten.nonzero.default at {__file__}:")
        assert "rank 1 waits" in message and "full_tensor()" in message
    dist.barrier()


@isolated(gloo=2)
def test_a_lone_call_does_not_pair_with_the_next_one_of_another_rank():
    x, _ = laid_out(make_mesh(2), torch.randn(4, 3), Shard(0))

    def find(tensor):
        return tensor.nonzero()

    with pytest.raises(RuntimeError, match="at some other line"):
        if dist.get_rank() == 0:
            find(x > 0)
        find(x < 0)


@isolated(gloo=4)
def test_only_the_ranks_of_the_collective_meet_and_only_once():
    mesh, store = make_mesh(2, 2), dist.distributed_c10d._get_default_store()
    pair = laid_out(mesh, torch.randn(4, 3), Replicate(), Shard(0))
    if mesh.get_local_rank(0) == 0:
        time.sleep(mesh.get_local_rank(1) / 2)
        keys = []
        for _ in range(3):
            assert_same(pair[0].nonzero(), pair[1].nonzero())
            keys.append(store.num_keys())
        assert keys[0] == keys[2]
    dist.barrier()


@isolated(gloo=2, own_processes=REAL_GROUPS)
def test_an_invalid_call_raises_before_anything_is_gathered():
    mesh, count_collectives = impatient_mesh()
    x, mask = (laid_out(mesh, whole, Shard(0))[0] for whole in (torch.randn(4, 3), torch.ones(6, dtype=torch.bool)))
    before = count_collectives()
    for call, message in [
        (lambda: x @ x, "reduction dim|cannot be multiplied"),
        (lambda: x[mask], "mask"),
        (lambda: (x > 0).argmax(0), "bool|Bool"),
        (lambda: x.argmax(2), "range"),
        (lambda: mask.bincount(), "Bool"),
        (lambda: mask.long().bincount(minlength=-1), "minlength"),
    ]:
        with pytest.raises((RuntimeError, IndexError), match=message):
            call()
    assert count_collectives() == before
