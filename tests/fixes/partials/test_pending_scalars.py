import datetime

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Partial, Replicate, Shard, full, ones

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import laid_out, pending


@isolated(gloo=4)
def test_every_way_to_read_gives_the_total():
    mesh = make_mesh(2, 2)
    reads = {
        "norm": lambda x: x.norm().item(),
        "mean": lambda x: float(x.mean()),
        "max": lambda x: x.max().item(),
        "count": lambda x: int((x > 0).sum()),
        "index": lambda x: range(100)[(x > 0).sum()],
        "any": lambda x: bool((x == x.max()).any()),
        "all": lambda x: bool((x < x.max()).all()),
        "complex": lambda x: complex(x.sum()).real,
        "one element": lambda x: x.sum((0, 1), keepdim=True).item(),
    }
    for placements in ([Shard(0), Shard(1)], [Replicate(), Shard(0)]):
        for inference in (False, True):
            with torch.inference_mode(inference):
                x, whole = laid_out(mesh, torch.randn(6, 4), *placements)
                for name, read in reads.items():
                    assert read(x) == pytest.approx(read(whole), rel=1e-4), (name, placements, inference)


@isolated(gloo=2)
def test_reads_that_torch_makes():
    mesh = make_mesh(2)
    labels, whole = laid_out(mesh, torch.tensor([0, 1, 2, 3]), Shard(0))
    assert F.one_hot(labels).shape == F.one_hot(whole).shape
    assert with_collectives(F.one_hot, labels, 4)[1] == {}

    table, whole_table = laid_out(mesh, torch.randn(6, 1), Shard(0))
    row = F.embedding(laid_out(mesh, torch.tensor([4]))[0], table)
    assert row.item() == row.item() == whole_table[4].item()

    total, value = pending(mesh, "sum", ())
    assert_same(compiled(lambda x: torch.ones(()) * x.item())(total), value)


@isolated(gloo=2)
def test_a_read_costs_one_all_reduce_and_leaves_the_terms():
    mesh = make_mesh(2)
    total, value = pending(mesh, "sum", ())
    term = total.to_local().clone()
    for _ in range(2):
        number, collectives = with_collectives(total.item)
        assert number == pytest.approx(value.item()) and collectives == {"all_reduce": 1}
    assert total.placements == (Partial(),) and total.to_local().item() == term.item()
    assert with_collectives(laid_out(mesh, value)[0].item)[1] == {}


@isolated(gloo=2)
def test_a_lone_rank_starts_no_collective():
    group = dist.new_group(timeout=datetime.timedelta(seconds=2))
    total, _ = pending(DeviceMesh.from_group(group, "cpu"), "sum", ())
    before = group._get_sequence_number_for_group()
    if dist.get_rank() == 0:
        with pytest.raises(RuntimeError, match=r"pending-scalars: .*test_pending_scalars.py:\d+.*to_local\(\)"):
            total.item()
    dist.barrier()
    assert group._get_sequence_number_for_group() == before


@isolated(gloo=2)
def test_one_rank_can_log_the_norm_that_was_clipped_by():
    mesh = make_mesh(2)
    for order in (1, 2, torch.inf):
        weight = torch.nn.Parameter(laid_out(mesh, torch.zeros(5, 3), Shard(0))[0])
        weight.grad, whole = laid_out(mesh, torch.randn(5, 3), Shard(0))
        norm, collectives = with_collectives(torch.nn.utils.clip_grad_norm_, [weight], 1.0, order)
        assert collectives == {"all_reduce": 1}
        if dist.get_rank() == 0:
            assert norm.item() == pytest.approx(whole.norm(order).item())


@isolated(gloo=4)
def test_factories_split_their_value():
    mesh = make_mesh(2, 2)
    for reduction in ("sum", "avg", "max", "product"):
        for other in (Shard(0), Partial(reduction)):
            made = full((3, 2), 3.0, device_mesh=mesh, placements=[Partial(reduction), other])
            assert_same(made, torch.full((3, 2), 3.0), f"{reduction} beside {other}")
    leaf = ones(2, dtype=torch.float64, requires_grad=True, device_mesh=mesh, placements=[Partial(), Replicate()])
    assert leaf.is_leaf and leaf.requires_grad
    assert_same(leaf, torch.ones(2, dtype=torch.float64))
