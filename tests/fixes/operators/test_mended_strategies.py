"""logsumexp-keepdim and gather-pairing."""

import itertools

import torch
from torch.distributed.tensor import Replicate, Shard

import dtensor_fixes
from dtensor_fixes.reproducers.harness import isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check, laid_out
from tests.releases import needs_torch


def has_acted(fix_id):
    return any(effect.id == fix_id for effect in dtensor_fixes.effects())


@needs_torch("2.10", "logsumexp has no strategy")
@isolated(gloo=2)
def test_logsumexp_along_every_dimension():
    mesh, whole = make_mesh(2), torch.randn(3, 4, 5)
    check("rows", lambda x: x.logsumexp(1, keepdim=True), laid_out(mesh, whole, Shard(0)))
    assert not has_acted("logsumexp-keepdim")
    for sharded, dims, keepdim in itertools.product(range(3), ([0], [1], [-1], [0, 2]), (False, True)):
        pair = laid_out(mesh, whole, Shard(sharded))
        check(f"{sharded} {dims} {keepdim}", lambda x, d=dims, k=keepdim: x.logsumexp(d, k), pair)
    result, collectives = with_collectives(lambda x: x.logsumexp(0, True), laid_out(mesh, whole, Shard(2))[0])
    assert result.placements == (Shard(2),) and not collectives
    assert has_acted("logsumexp-keepdim")


@isolated(gloo=2)
def test_an_index_that_is_shorter_than_its_tensor():
    mesh, whole, source = make_mesh(2), torch.randn(6, 3), torch.randn(4, 2)
    index = torch.tensor([[0, 1], [2, 0], [1, 1], [0, 2]])
    for placement in (Replicate(), Shard(0)):
        assert not has_acted("gather-pairing")
        x, at, values = (laid_out(mesh, each, placement) for each in (whole, index, source))
        check("gather", lambda x, at: x.gather(1, at), x, at)
        check("scatter_add", lambda x, at, values: x.scatter_add(1, at, values), x, at, values)
        check("scatter_add_", lambda x, at, values: x.clone().scatter_add_(1, at, values), x, at, values)
    assert has_acted("gather-pairing")


@isolated(gloo=2)
def test_an_index_of_the_same_length_stays_sharded():
    mesh = make_mesh(2)
    x, at = (laid_out(mesh, each, Shard(0)) for each in (torch.randn(4, 3), torch.tensor([[0], [2], [1], [0]])))
    check("gather", lambda x, at: x.gather(1, at), x, at)
    assert not with_collectives(torch.gather, x[0], 1, at[0])[1]
