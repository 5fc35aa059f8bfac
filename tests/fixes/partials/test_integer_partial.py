import torch
from torch.distributed.tensor import Partial, Shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check, laid_out, on_both_meshes, run_on_mesh


@on_both_meshes
def test_integers_keep_dtype_and_value(shape):
    def on_mesh(mesh):
        for dtype in (torch.int64, torch.int32, torch.int8, torch.uint8):
            counts = laid_out(mesh, torch.ones(6, 4, 2, dtype=dtype), Shard(0), Shard(1))
            limits = torch.iinfo(dtype)
            start = laid_out(mesh, torch.tensor([limits.max - 24, limits.min], dtype=dtype))
            check(f"{dtype} sum", lambda x, y: x.sum((0, 1), dtype=y.dtype) + y, counts, start)
            check(f"{dtype} cat", lambda x, y: torch.cat([x.sum((0, 1), dtype=y.dtype), y]), counts, start)

    run_on_mesh(shape, on_mesh)


@isolated(fake=4, rank=2)
def test_splitting_is_local_and_floats_are_still_divided():
    mesh = make_mesh(4)
    term, collectives = with_collectives(Partial()._partition_value, torch.tensor([7, -3]), mesh, 0)
    assert_same(term, torch.tensor([0, 0]))
    assert not collectives
    assert_same(Partial()._partition_value(torch.tensor([True]), mesh, 0), torch.tensor([False]))
    assert_same(Partial()._partition_value(torch.tensor([6.0]), mesh, 0), torch.tensor([1.5]))
