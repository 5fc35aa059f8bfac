import itertools

import pytest
import torch
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor._utils import _compute_local_shape_and_global_offset as shape_and_offset
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

import dtensor_fixes
from dtensor_fixes.reproducers.harness import isolated, make_mesh
from tests.releases import needs_torch
from tests.strided_oracle import strided

pytestmark = needs_torch("2.10", "offsets are arithmetic already")


def test_results_are_those_of_stock():
    choices = [Replicate(), Shard(0), Shard(-1), strided(0, 4), strided(1, 5)]
    questions = [
        (shape, (2, 3), list(coordinate), placements, skip_offset)
        for shape in [(24, 30), (13, 7), (1, 0)]
        for placements in itertools.product(choices, repeat=2)
        if placements.count(Shard(-1)) == 0 or strided(1, 5) not in placements
        for coordinate in itertools.product(range(2), range(3))
        for skip_offset in (False, True)
    ]
    with dtensor_fixes.disabled():
        stock = [shape_and_offset(*question) for question in questions]
    assert [shape_and_offset(*question) for question in questions] == stock


def test_no_tensor_is_built_for_a_size_that_would_not_fit_in_memory():
    assert shape_and_offset(torch.Size([10**15, 2]), (4,), [3], [Shard(0)]) == ((25 * 10**13, 2), (75 * 10**13, 0))


def test_a_rank_outside_the_mesh_holds_nothing():
    assert shape_and_offset((8,), (2,), None, [Shard(0)]) == ((0,), ())


def test_a_dimension_out_of_range_is_refused():
    with pytest.raises(AssertionError, match="Sharding dim 1 greater than tensor ndim 1"):
        shape_and_offset((8,), (2,), [0], [Shard(1)])


@needs_torch("2.13", "Dynamo cannot trace it on stock")
@isolated(fake=2)
def test_dynamo_traces_it_whole():
    mesh = make_mesh(2)

    def shifted(x):
        shape, offset = compute_local_shape_and_global_offset((8, 4), mesh, [Shard(0)])
        return x + shape[0] + offset[0]

    assert torch.compile(shifted, backend="eager", fullgraph=True)(torch.zeros(1)).item() == 4
