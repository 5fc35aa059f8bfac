import torch
from hypothesis import given
from hypothesis import strategies as st

from meta_overrides import shortcut_one_chunk


@given(st.integers(0, 6), st.integers(1, 8), st.sampled_from([1, -1]))
def test_chunks_are_eagers_views_and_only_several_reach_the_kernel(length, size, dim):
    calls = []

    def kernel(*args):
        calls.append(args)
        return torch.split(*args)

    x = torch.randn(2, length)
    chunks, want = shortcut_one_chunk(kernel)(x, size, dim), x.split(size, dim)
    torch.testing.assert_close(chunks, want, check_stride=True)
    assert all(chunk._base is x for chunk in chunks)
    assert bool(calls) == (len(want) > 1)
