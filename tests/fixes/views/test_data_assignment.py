import copy

import pytest
import torch
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.fixes.pending import laid_out


@isolated(gloo=2)
def test_weights_are_swapped_and_swapped_back_under_fsdp():
    plain, batch = torch.nn.Linear(3, 5), torch.randn(2, 3)
    results = []
    for layer in (fully_shard(copy.deepcopy(plain), mesh=make_mesh(2)), plain):
        layer(batch).sum().backward()
        backup = layer.weight.data
        layer.weight.data = backup * 2
        doubled = layer(batch)
        doubled.sum().backward()
        layer.weight.data = backup
        torch.optim.SGD(layer.parameters(), lr=0.1).step()
        results.append(torch.cat([doubled, layer(batch)]))
    assert_same(*results)


@isolated(gloo=2)
def test_what_fsdp_could_not_follow_is_refused():
    layer = fully_shard(torch.nn.Linear(3, 4), mesh=make_mesh(2))
    weight, before = layer.weight, layer.weight.full_tensor()
    with pytest.raises(RuntimeError, match="Redistribute the new value"):
        weight.data = weight.data.redistribute(placements=[Replicate()])
    layer.unshard()
    with pytest.raises(RuntimeError, match="reshard"):
        weight.data = weight.data * 2
    assert_same(weight, before)


@isolated(gloo=2)
def test_shape_dtype_and_placements_follow():
    mesh = make_mesh(2)
    weight = torch.nn.Parameter(laid_out(mesh, torch.randn(4, 3), Shard(0))[0])
    weight.data, whole = laid_out(mesh, torch.randn(2, 5, dtype=torch.float64), Shard(1))
    assert weight.requires_grad and weight.placements == (Shard(1),)
    assert_same(compiled(lambda w: w.data * w)(weight), whole * whole)
    with pytest.raises(RuntimeError, match="distribute_tensor"):
        weight.data = whole
