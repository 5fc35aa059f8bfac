"""Choosing a redistribution plan for a dynamic shape takes no symbolic arithmetic on costs."""

from unittest import mock

import torch
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor.placement_types import _StridedShard
from torch.fx.experimental.sym_node import SymNode

from dtensor_fixes.reproducers.harness import compiled, isolated, make_mesh


@isolated(fake=4)
def reproduce() -> None:
    x = DTensor.from_local(torch.randn(4, 6), make_mesh(2, 2), [_StridedShard(0, split_factor=2), Shard(0)])
    gather = compiled(lambda t: t.full_tensor(), dynamic=True, backend="eager")
    with mock.patch.object(SymNode, "float_truediv", autospec=True, side_effect=SymNode.float_truediv) as division:
        assert gather(x).shape == (16, 6)
    assert not division.called, f"{division.call_count} symbolic divisions to plan one redistribution"
