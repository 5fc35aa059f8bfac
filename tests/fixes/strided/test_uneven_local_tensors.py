import pytest
import torch
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.experimental import local_map

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check_with_gradient, laid_out


@isolated(gloo=3)
def test_local_map():
    mesh = make_mesh(3)

    def mapped(function, placement=None):
        call = local_map(function, [placement or Shard(0)], ([Shard(0)],), device_mesh=mesh, redistribute_inputs=True)
        return lambda x: call(x) if isinstance(x, DTensor) else function(x)

    for rows, placement in [(7, Shard(0)), (4, Shard(0)), (7, Replicate())]:
        check_with_gradient(f"{rows} rows", mapped(torch.sin), laid_out(mesh, torch.randn(rows, 2), placement))
    x, whole = laid_out(mesh, torch.randn(7, 2), Shard(0))
    assert_same(mapped(torch.t, Shard(1))(x), whole.t())
    assert mapped(lambda local: local.sum(0, keepdim=True))(x).shape == (3, 2)
    with pytest.raises(ValueError, match=r"local_map: .* torch\.chunk"):
        mapped(lambda local: local.repeat(2, 1))(x)
    from_the_back = local_map(torch.sin, [Shard(1)], ([Shard(-1)],), redistribute_inputs=True)
    assert_same(from_the_back(x), whole.sin())
    even, whole = laid_out(mesh, torch.randn(6, 2), Shard(0))
    assert with_collectives(mapped(torch.sin), even)[1] == {}
    assert_same(compiled(mapped(torch.sin))(even), whole.sin())


@isolated(gloo=3)
def test_from_local_raises_on_every_rank_and_accepts_torchs_chunks():
    mesh, whole = make_mesh(3), torch.randn(7, 2)

    def from_parts(*lengths):
        local = whole.split(lengths)[mesh.get_rank()]
        return DTensor.from_local(local, mesh, [Shard(0)], run_check=True, shape=whole.shape, stride=whole.stride())

    assert_same(from_parts(3, 3, 1), whole)
    with pytest.raises(ValueError, match="local tensors of 2 ranks"):
        from_parts(3, 2, 2)
