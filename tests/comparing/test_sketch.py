import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.comparing import shards
from dtensor_fixes.comparing.same_init import fill
from dtensor_fixes.comparing.shards import Box, shard_of
from dtensor_fixes.comparing.sketch import sketch
from dtensor_fixes.reproducers.harness import isolated, make_mesh


@given(st.lists(st.integers(0, 9), max_size=4), st.data())
def test_the_sketches_of_any_parts_add_up_to_that_of_the_whole(shape, data):
    whole = shard_of(torch.arange(torch.Size(shape).numel()).view(shape).sin())
    edges = []
    for size in shape:
        cut = data.draw(st.integers(0, size))
        edges.append([(0, cut), (cut, size - cut)])
    total = 0
    for corner in itertools.product(*edges):
        offsets, sizes = tuple(start for start, _ in corner), tuple(size for _, size in corner)
        total = total + sketch(whole._replace(boxes=(Box(offsets, offsets, sizes),)))
    torch.testing.assert_close(total, sketch(whole))


@pytest.mark.parametrize("shape", [(300_001,), (1, 70_001), (5000, 3), (301, 700), (9, 50, 301)])
def test_a_large_tensor_goes_in_tiles_and_keeps_about_its_norm(shape):
    tensor = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    shard = shard_of(tensor)
    covered = torch.zeros(shape)
    for tile in shards.tiles(shard.boxes, 2**16, 2048):
        assert shard.part(tile).numel() <= 2**16
        shard_of(covered).part(tile).add_(1)
    assert covered.eq(1).all()
    assert 0.7 < sketch(shard).norm() / tensor.norm() < 1.4


def test_any_two_swapped_rows_show():
    rows = torch.stack([sketch(shard_of(row[:, None].expand(-1, 2))).flatten() for row in torch.eye(600)])
    distances = torch.cdist(rows, rows).fill_diagonal_(2)
    assert distances.min() > 2 / 5  # The exact distance is 2.


def test_sparse_complex_and_transposed_tensors_are_read_by_their_values():
    tensor = torch.arange(300.0 * 301).view(300, 301).sin().relu()
    expected = sketch(shard_of(tensor))
    for same in (tensor.to_sparse(), tensor.t().contiguous().t()):
        torch.testing.assert_close(sketch(shard_of(same)), expected)
    number = torch.complex(tensor, tensor)
    assert not torch.allclose(sketch(shard_of(number)), sketch(shard_of(number.conj())))


@isolated(gloo=4)
def test_shards_are_sketched_and_filled_by_their_global_indices():
    mesh = make_mesh(2, 2)
    layouts = [
        ((7, 5), [Shard(0), Shard(1)]),
        ((1, 5), [Shard(0), Shard(0)]),
        ((11,), [Shard(0), Shard(0)]),
        ((11, 3), [_StridedShard(0, split_factor=2), Shard(0)]),
        ((12, 4), [_StridedShard(0, split_factor=3), Shard(1)]),
    ]
    for shape, placements in layouts:
        whole = torch.empty(shape)
        fill(whole, "weight")
        split = distribute_tensor(whole, mesh, placements, src_data_rank=None)
        total = sketch(shard_of(split))
        torch.distributed.all_reduce(total)
        torch.testing.assert_close(total, sketch(shard_of(whole)))
        filled = torch.zeros_like(split)
        fill(filled, "weight")
        assert torch.equal(filled.to_local(), split.to_local())
