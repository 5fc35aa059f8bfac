"""A gradient flows back through wait()."""

import importlib.util

import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.experimental import local_map

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.randn(4, 3)
    rows = distribute_tensor(whole, make_mesh(2), [Shard(0)]).requires_grad_()
    gathered = rows.redistribute(placements=[Replicate()], async_op=True).to_local()
    (gathered.wait().sin() + gathered).sum().backward()
    assert_same(rows.grad.full_tensor(), whole.cos() + 1, "gradient")

    assert gathered.wait().data_ptr() == gathered.elem.data_ptr(), "the result is a copy"
    with torch.no_grad():
        assert not gathered.wait().requires_grad, "wait() ignores no_grad"
    if whole.is_cpu and importlib.util.find_spec("numpy") is not None:
        assert_same(torch.from_numpy(gathered.numpy()), whole, "array")

    rows.grad = None
    pending = rows.redistribute(placements=[Replicate()], async_op=True)
    local_map(torch.sin, [Replicate()])(pending).to_local().sum().backward()
    assert_same(rows.grad.full_tensor(), whole.cos(), "gradient through local_map")
