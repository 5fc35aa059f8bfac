"""A sequence-parallel activation with a dynamic batch size can be flattened in a compiled function."""

import torch
from torch.distributed.tensor import DTensor, Shard

from dtensor_fixes.reproducers.harness import NotApplicable, compiled, isolated, make_mesh


@isolated(fake=2)
def reproduce() -> None:
    if torch.__version__ < "2.13":
        raise NotApplicable("a flatten does not check whether its split factor is symbolic")
    local = torch.randn(3, 4, 5)
    x = DTensor.from_local(local, make_mesh(2), [Shard(1)])
    flatten = compiled(lambda t: (t.view(-1, t.shape[-1]) * 2).to_local(), dynamic=True)
    torch.testing.assert_close(flatten(x), local.view(12, 5) * 2)
