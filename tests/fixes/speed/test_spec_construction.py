import dataclasses
import itertools

import pytest
import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor.placement_types import _StridedShard

import dtensor_fixes
from dtensor_fixes.reproducers.harness import compiled, isolated, make_mesh
from tests.releases import needs_torch

META = TensorMeta(torch.Size([8, 8]), (8, 1), torch.float32)


@isolated(fake=8)
def test_specs_have_the_fields_and_hashes_of_stock():
    mesh = make_mesh(2, 2, 2)
    choices = Replicate(), Partial(), Shard(0), Shard(1), _StridedShard(0, split_factor=2)

    def fields():
        specs = [DTensorSpec(mesh, placements, META) for placements in itertools.product(choices, repeat=3)]
        return [(dict(vars(spec)), hash(spec)) for spec in specs]

    with dtensor_fixes.disabled("spec-construction"):
        stock = fields()
    assert fields() == stock
    assert fields() == stock  # with every order remembered


@isolated(fake=4)
def test_a_change_is_still_checked_and_hashed():
    mesh = make_mesh(2, 2)
    spec = DTensorSpec(mesh, (Shard(0), Shard(1)), META)
    before = hash(spec)
    spec.tensor_meta = META._replace(dtype=torch.float64)
    assert hash(spec) != before
    with pytest.raises(AssertionError):
        DTensorSpec(mesh, spec.placements, "no metadata")
    if hasattr(spec, "shard_order"):
        with pytest.raises(AssertionError):
            dataclasses.replace(spec, placements=(Shard(1), Shard(0)))


@isolated(fake=2)
def test_compiled_code_makes_a_spec():
    mesh = make_mesh(2)

    def rebuild(x):
        local = x.to_local() * 2
        return DTensor(local, DTensorSpec(mesh, (Shard(0),), META), requires_grad=False) + 1

    result = compiled(rebuild, fullgraph=False)(DTensor.from_local(torch.ones(4, 8), mesh, [Shard(0)]))
    assert result._spec == DTensorSpec(mesh, (Shard(0),), META)
    assert torch.equal(result.to_local(), torch.full((4, 8), 3.0))


@needs_torch("2.11", "orders are not remembered")
@isolated(fake=4)
def test_orders_are_not_shared_nor_mixed_up():
    mesh = make_mesh(4)
    first, second, third = (DTensorSpec(mesh, (Shard(0),)).shard_order[0] for _ in range(3))
    assert first == second and first is not second and second is not third
    for dim in (0, 1):
        strided = DTensorSpec(mesh, (_StridedShard(dim, split_factor=2),), use_strided_shard_as_shard_order=False)
        assert strided.shard_order == ((dim, (0,)),)
