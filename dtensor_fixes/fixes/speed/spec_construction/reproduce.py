import itertools
from unittest import mock

import torch
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.reproducers.harness import NotApplicable, isolated, make_mesh, refusal


@isolated(fake=4, own_processes="it counts the calls of a method that all threads share")
def reproduce() -> None:
    if not hasattr(DTensorSpec, "use_strided_shard_as_shard_order"):
        raise NotApplicable("this release has no shard order, or takes it from the mesh too")
    mesh = make_mesh(4)
    with mock.patch.object(DTensorSpec, "_verify_shard_order") as verifying:
        rows = DTensor.from_local(torch.ones(2), mesh, [Shard(0)])
    assert rows._spec.shard_order == ((0, (0,)),)
    assert verifying.call_count == 0, "a default shard order was verified"

    # A cached order is the one that would be computed.
    grid, choices = make_mesh(2, 2), (Replicate(), Shard(0), Shard(1))
    for placements in 2 * list(itertools.product(choices, repeat=2)):
        want = DTensorSpec.compute_default_shard_order(placements)
        assert DTensorSpec(grid, placements).shard_order == want

    # A given order and metadata are still checked, and a change renews the hash.
    with refusal(AssertionError):
        DTensorSpec(mesh, (Shard(1),), shard_order=rows._spec.shard_order)
    with refusal(AssertionError):
        DTensorSpec(mesh, (Shard(0),), tensor_meta="no metadata")
    spec = DTensorSpec(mesh, (Shard(0),))
    assert hash(spec) != hash(rows._spec)
    spec.tensor_meta = rows._spec.tensor_meta
    assert hash(spec) == hash(rows._spec)
