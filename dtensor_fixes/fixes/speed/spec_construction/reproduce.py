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
    with mock.patch.object(DTensorSpec, "_verify_shard_order") as verifying:
        rows = DTensor.from_local(torch.ones(2), mesh, [Shard(0)])
    assert rows._spec.shard_order == ((0, (0,)),)
    assert verifying.call_count == 0, "a default shard order was verified"
