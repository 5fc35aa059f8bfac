import itertools
import math

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from dtensor_fixes.geometry import Cut, Run, cut_order, first_index, shard_runs, shard_size, size_and_first_index
from tests.strided_oracle import cut_by_chunk


@st.composite
def one_cut(draw):
    chunks = draw(st.integers(1, 5))
    return Cut(chunks, draw(st.integers(0, chunks - 1)), draw(st.integers(1, 5)))


def indices_by_chunk(size, cuts):
    indices = torch.arange(size)
    for cut in cuts:
        indices = cut_by_chunk(indices, *cut)
    return indices.tolist()


def assert_matches_chunk(size, cuts):
    want, runs = indices_by_chunk(size, cuts), shard_runs(size, cuts)
    assert shard_size(size, cuts) == len(want)
    assert size_and_first_index(size, cuts, if_empty=-1) == (len(want), want[0] if want else -1)
    assert first_index(size, cuts, if_empty=-1) == (want[0] if want else -1)
    assert [index for start, length in runs for index in range(start, start + length)] == want
    assert all(run.length > 0 for run in runs)
    assert all(before.start + before.length < after.start for before, after in itertools.pairwise(runs))


@given(st.integers(0, 300), st.lists(one_cut(), max_size=3))
@example(9, [Cut(4, 3, 2)])  # nothing from the full group, one index from the shorter one
def test_meshes_of_up_to_three_axes_match_chunk(size, cuts):
    assert_matches_chunk(size, cuts)


def test_every_small_cut_matches_chunk():
    for size, chunks, factor in itertools.product(range(26), range(1, 5), range(1, 6)):
        for rank in range(chunks):
            assert_matches_chunk(size, [Cut(chunks, rank, factor)])


def test_sizes_too_large_to_enumerate():
    cuts = [Cut(8, 7), Cut(64, 63)]
    share = 10**18 // 512
    assert size_and_first_index(10**18, cuts, if_empty=-1) == (share, 10**18 - share)
    assert shard_runs(10**18, cuts) == [Run(10**18 - share, share)]


@given(st.lists(st.integers(2, 4), min_size=1, max_size=4), st.randoms())
def test_cut_order_recovers_the_order_that_factors_encode(chunks, random):
    order = random.sample(range(len(chunks)), len(chunks))
    factors = [
        math.prod(chunks[earlier] for earlier in order[: order.index(axis)] if earlier > axis)
        for axis in range(len(chunks))
    ]
    assert cut_order(chunks, factors) == order


@pytest.mark.parametrize("chunks, factors", [([4], [2]), ([2, 2], [3, 1]), ([2, 2], [1, 2]), ([2, 2], [2, 2])])
def test_interleaving_factors_have_no_order(chunks, factors):
    assert cut_order(chunks, factors) is None


def value_at(value, symbol, number):
    return int(value.node.expr.subs(symbol.node.expr, number)) if isinstance(value, torch.SymInt) else value


@pytest.mark.parametrize("cuts", [[Cut(4, 3)], [Cut(4, 3, 2)], [Cut(2, 1), Cut(3, 2)]])
def test_an_unbacked_size_gives_one_formula_for_every_value(cuts):
    shape_env = ShapeEnv()
    size = shape_env.create_unbacked_symint()
    torch._check(size >= 0)
    length, first = size_and_first_index(size, cuts, if_empty=-1)
    assert shape_env.pending_fresh_unbacked_symbols == [size.node.expr]
    for number in (0, 1, 5, 9, 16, 23):
        want = indices_by_chunk(number, cuts)
        assert (value_at(length, size, number), value_at(first, size, number)) == (len(want), want[0] if want else -1)


@pytest.mark.parametrize("hint", [16, 23])
def test_a_backed_size_is_right_wherever_its_guards_hold(hint):
    shape_env, cuts = ShapeEnv(), [Cut(4, 1, 2)]
    symbol = shape_env.create_symbol(hint, torch._dynamo.source.ConstantSource("size"), DimDynamic.DYNAMIC)
    size = shape_env.create_symintnode(symbol, hint=hint)
    length, first = size_and_first_index(size, cuts, if_empty=-1)
    covered = [n for n in range(2, 50) if all(guard.expr.subs(symbol, n) for guard in shape_env.guards)]
    assert len(covered) > 1
    for number in covered:
        want = indices_by_chunk(number, cuts)
        assert (value_at(length, size, number), value_at(first, size, number)) == (len(want), want[0])
