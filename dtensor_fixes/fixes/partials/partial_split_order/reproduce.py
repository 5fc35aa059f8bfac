import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._redistribute import _gen_transform_infos_non_cached

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=4)
def reproduce() -> None:
    mesh = make_mesh(2, 2)
    total = DTensor.from_local(torch.tensor([1.0]), mesh, [Partial("sum"), Replicate()])
    product = DTensor.from_local(torch.tensor([3.0]), mesh, [Replicate(), Partial("product")])
    assert_same((total + product).full_tensor(), torch.tensor([11.0]), "a sum plus a product")

    # Pending indices are summed on mesh dim 1 before they are masked on mesh dim 0.
    table = distribute_tensor(torch.randn(8, 3), mesh, [Shard(0), Replicate()])
    terms = torch.tensor([0, 1, 3])
    masked = torch.embedding(table, distribute_tensor(terms, mesh)).placements[0]
    pending = DTensor.from_local(terms, mesh, [Replicate(), Partial("sum")])._spec
    target = DTensorSpec(mesh, (masked, Replicate()), pending.tensor_meta)
    assert [step.mesh_dim for step in _gen_transform_infos_non_cached(pending, target)] == [1, 0]
