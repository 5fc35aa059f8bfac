import importlib.util

import torch
from torch.distributed.tensor import DTensor, Shard

from dtensor_fixes.reproducers.harness import NotApplicable, isolated, make_mesh, refusal


@isolated(gloo=2)
def reproduce() -> None:
    if importlib.util.find_spec("numpy") is None:
        raise NotApplicable("torch's run_check needs numpy, which is not installed")
    mesh, whole = make_mesh(2), torch.randn(7, 2)
    shorter_first = whole.split([3, 4])[mesh.get_rank()]
    with refusal(ValueError, match="not the shards"):
        DTensor.from_local(shorter_first, mesh, [Shard(0)], run_check=True, shape=whole.shape, stride=whole.stride())
