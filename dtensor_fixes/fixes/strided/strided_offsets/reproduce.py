"""The first offset of a strided shard needs no symbols, and a view of the shard compiles."""

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.placement_types import _StridedShard
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, compiled, isolated, make_mesh


@isolated(fake=4)
def reproduce() -> None:
    if not hasattr(_StridedShard, "local_shard_size_and_offset"):
        raise NotApplicable("_StridedShard has no local_shard_size_and_offset")
    strided = _StridedShard(0, split_factor=2)
    x = DTensor.from_local(torch.randn(8, 8), make_mesh(4), [strided])
    result = compiled(lambda t: t.view(32, 2, 4) * 2)(x)
    assert_same(result.to_local(), x.to_local().view(8, 2, 4) * 2)

    shape_env = ShapeEnv()
    with FakeTensorMode(shape_env=shape_env):
        size_and_offset = strided.local_shard_size_and_offset(64, 4, 1)
    leaked = shape_env.pending_fresh_unbacked_symbols
    assert not leaked, f"{len(leaked)} unbacked symbols leaked"
    assert size_and_offset == (16, 8), size_and_offset
