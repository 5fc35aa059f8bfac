import torch
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.experimental import implicit_replication

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import laid_out
from tests.releases import TORCH


@isolated(gloo=2)
def test_the_aliases_of_out_see_the_result():
    mesh = make_mesh(2)
    aliases = {"data": lambda x: x.data, "detach": torch.detach, "itself": lambda x: x}
    for given, kept in ((Shard(0), Replicate()), (Replicate(), Shard(0)), (Shard(1), Shard(0))):
        for name, alias in aliases.items():
            (x, whole), (target, _) = laid_out(mesh, torch.randn(5, 4), given), laid_out(mesh, torch.zeros(5), kept)
            earlier = target.detach()
            torch.amax(x, 1, out=alias(target))
            assert_same(target, whole.amax(1), f"{name}, {given} into {kept}")
            assert_same(earlier, whole.amax(1), f"an earlier alias, {name}, {given} into {kept}")


@isolated(gloo=2)
def test_a_slice_in_inference_mode_spares_its_neighbours():
    mesh = make_mesh(2)
    with torch.inference_mode():
        x, whole = laid_out(mesh, torch.randn(4, 3))
        table, expected = laid_out(mesh, torch.zeros(3, 4), Shard(1))
        torch.amax(x, 1, out=table[1])
        expected[1] = whole.amax(1)
        assert_same(table, expected)


@isolated(gloo=2)
def test_an_out_without_aliases_is_as_on_stock():
    mesh = make_mesh(2)
    (x, whole), (out, _) = laid_out(mesh, torch.randn(4, 3), Shard(0)), laid_out(mesh, torch.zeros(4))
    _, collectives = with_collectives(torch.amax, x, 1, out=out)
    assert_same(out, whole.amax(1))
    if TORCH <= (2, 13):  # later releases have no plan for it
        assert out.placements == (Shard(0),) and not collectives


@isolated(gloo=2)
def test_a_plain_out():
    (x, whole), out = laid_out(make_mesh(2), torch.randn(4)), torch.zeros(4)
    with implicit_replication():
        torch.sin(x, out=out)
    assert_same(out, whole.sin())
