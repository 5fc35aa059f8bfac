"""One graph returns a DTensor with dynamic sizes, and the next multiplies it by a sharded weight."""

import torch
import torch.nn.functional as F
from torch._functorch._aot_autograd import subclass_utils
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, compiled, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    if not hasattr(subclass_utils, "_find_attr_matching_outer_metadata"):
        raise NotApplicable("this release does not take a DTensor's sizes from its local tensor")
    mesh, x, weight = make_mesh(2), torch.randn(3, 5, 4, requires_grad=True), torch.randn(6, 4)
    replicated = compiled(lambda t: DTensor.from_local(t * 1, mesh, [Replicate()]), dynamic=True)(x)
    result = compiled(lambda t, w: F.linear(t, w))(replicated, distribute_tensor(weight, mesh, [Shard(0)]))
    assert_same(result.full_tensor(), F.linear(x, weight))
    result.full_tensor().sum().backward()
    assert_same(x.grad, weight.sum(0).expand(3, 5, 4), "gradient")
