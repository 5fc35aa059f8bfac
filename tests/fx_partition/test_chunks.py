import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._dynamo.testing import CompileCounter
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import dtensor_fixes
from fx_partition import split_size, split_tensor
from tests.fx_partition.support import with_backend


@given(count=st.integers(0, 10**6), capacity=st.integers(1, 10**6))
def test_split_size_is_the_balanced_size(count, capacity):
    expected = math.ceil(count / math.ceil(count / capacity)) if count else 1
    assert split_size(count, capacity) == expected


@pytest.mark.parametrize(("count", "capacity"), [(5, 0), (0, 0), (5, -1), (-1, 5)])
def test_split_size_refuses_impossible_numbers(count, capacity):
    with pytest.raises(ValueError, match="must"):
        split_size(count, capacity)


@given(count=st.integers(0, 9), size=st.integers(1, 12), dim=st.sampled_from([1, -1]))
def test_split_tensor_is_split(count, size, dim):
    x = torch.arange(2 * count).view(2, count).clone()
    chunks = split_tensor(x, size, dim)
    torch.testing.assert_close(chunks, x.split(size, dim))
    assert all(chunk._base is x for chunk in chunks)


def test_one_chunk_adds_no_guard():
    counter = CompileCounter()
    model = with_backend(lambda x: torch.cat([c * 2 for c in split_tensor(x, split_size(x.size(0), 256))]), counter)
    for count in (5, 16, 2):
        x = torch.randn(count, 3)
        torch._dynamo.mark_dynamic(x, 0, min=2, max=16)
        torch.testing.assert_close(model(x), x * 2)
    assert counter.frame_count == 1


def test_one_chunk_of_an_unbacked_size_needs_none_of_the_fixes():
    shape_env = ShapeEnv()
    with dtensor_fixes.disabled("split-one-chunk"), FakeTensorMode(shape_env=shape_env):
        count = shape_env.create_unbacked_symint()
        torch._check(count >= 0)
        torch._check(count <= 16)
        [chunk] = split_tensor(torch.empty(count), split_size(count, 32))
    assert chunk.size(0).node.expr == count.node.expr


def test_a_size_that_may_not_fit_is_still_balanced():
    model = with_backend(lambda x: x * split_size(x.size(0), 8), "eager")
    for count in (10, 5, 17):
        x = torch.ones(count)
        torch._dynamo.mark_dynamic(x, 0)
        assert model(x)[0] == split_size(count, 8)
