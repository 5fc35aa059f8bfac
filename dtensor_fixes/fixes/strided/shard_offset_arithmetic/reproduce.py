"""A shard's offset depends on sizes alone, so it is known under fake tensors."""

from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.tensor import Shard
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset
from torch.distributed.tensor.placement_types import _StridedShard
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from dtensor_fixes.reproducers.harness import isolated, make_mesh


@isolated(fake=4, rank=3)
def reproduce() -> None:
    mesh = make_mesh(2, 2)
    with FakeTensorMode(shape_env=ShapeEnv()):
        got = compute_local_shape_and_global_offset((64, 8), mesh, [_StridedShard(0, split_factor=2), Shard(0)])
    assert got == ((16, 8), (48, 0)), got
