from unittest import mock

import torch
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.reproducers.harness import NotApplicable, isolated, make_mesh


@isolated(fake=4, own_processes="it counts the calls of a method that all threads share")
def reproduce() -> None:
    if not hasattr(DTensorSpec, "use_strided_shard_as_shard_order"):
        raise NotApplicable("this release has no shard order, or takes it from the mesh too")
    mesh = make_mesh(4)
    first = DTensor.from_local(torch.ones(2), mesh, [Shard(0)])
    compute = DTensorSpec.compute_default_shard_order
    with mock.patch.object(DTensorSpec, "compute_default_shard_order", wraps=compute) as computing:
        second = DTensor.from_local(torch.ones(3), mesh, [Shard(0)])
    assert second._spec.shard_order == first._spec.shard_order
    assert computing.call_count == 0, "the same shard order was worked out a second time"
