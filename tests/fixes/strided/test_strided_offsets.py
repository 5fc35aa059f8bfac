import itertools

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.tensor import _utils, placement_types
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from dtensor_fixes import OffsetMode
from tests.releases import TORCH, needs_torch
from tests.strided_oracle import cut_by_chunk, strided

pytestmark = needs_torch("2.10", "_StridedShard has no local_shard_size_and_offset")
has_flag = pytest.mark.skipif(TORCH >= (2, 13), reason="torch 2.13 removed return_first_offset")


def backed(shape_env, hint):
    symbol = shape_env.create_symbol(hint, torch._dynamo.source.ConstantSource("size"), DimDynamic.DYNAMIC)
    return shape_env.create_symintnode(symbol, hint=hint)


def unbacked(shape_env, hint=None):
    with shape_env.ignore_fresh_unbacked_symbols():
        size = shape_env.create_unbacked_symint()
    torch._check(size >= 0)
    return size


@pytest.mark.parametrize("method", ["local_shard_size_and_offset", "_local_shard_size_and_offset"])
def test_every_mode_matches_chunk(method):
    for size, factor, rank in itertools.product([0, 1, 3, 9, 16, 23], [1, 2, 3], range(4)):
        call = getattr(strided(1, factor), method)
        want = cut_by_chunk(torch.arange(size), 4, rank, factor).tolist()
        assert call(size, 4, rank) == (len(want), want[0] if want else -1)
        assert call(size, 4, rank, OffsetMode.ALL) == (len(want), want)
        assert call(size, 4, rank, offset_mode=2) == (len(want), None)


@needs_torch("2.13", "torch has no enum of its own")
def test_the_enum_is_interchangeable_with_torchs():
    theirs = placement_types._StridedShardOffsetMode
    assert dict(theirs.__members__) == dict(OffsetMode.__members__)
    assert strided(0, 2).local_shard_size_and_offset(9, 4, 1, theirs.ALL) == (3, [2, 3, 6])


@has_flag
def test_the_old_flag_keeps_its_meaning():
    call = strided(0, 2).local_shard_size_and_offset
    assert call(9, 4, 1, True) == call(9, 4, 1, return_first_offset=True) == (3, 2)
    assert call(9, 4, 1, False) == call(9, 4, 1, return_first_offset=False) == call(9, 4, 1, 1) == (3, [2, 3, 6])
    with pytest.raises(TypeError, match="not both"):
        call(9, 4, 1, offset_mode=OffsetMode.ALL, return_first_offset=True)


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="not a valid OffsetMode"):
        strided(0, 2).local_shard_size_and_offset(9, 4, 1, offset_mode=3)
    with pytest.raises(IndexError, match="from 0 to 3, got 4"):
        strided(0, 2).local_shard_size_and_offset(9, 4, 4)


@pytest.mark.parametrize("make_size", [backed, unbacked])
@pytest.mark.parametrize("mode", [OffsetMode.FIRST, OffsetMode.NONE])
def test_symbolic_sizes_make_no_symbols(make_size, mode):
    shape_env = ShapeEnv()
    with FakeTensorMode(shape_env=shape_env):
        size = make_size(shape_env, 23)
        length, _ = strided(0, 2).local_shard_size_and_offset(size, 4, 1, offset_mode=mode)
    assert not shape_env.pending_fresh_unbacked_symbols
    assert length.node.expr.subs(size.node.expr, 23) == len(cut_by_chunk(torch.arange(23), 4, 1, 2))


def test_a_list_of_symbolic_length_is_refused():
    with pytest.raises(ValueError, match="depends on the symbolic value"):
        strided(0, 2).local_shard_size_and_offset(backed(ShapeEnv(), 16), 4, 1, OffsetMode.ALL)


@needs_torch("2.13", "torch does not ask for all offsets of an unbacked size")
def test_an_unbacked_size_gets_the_empty_list_that_torch_expects():
    assert strided(0, 2).local_shard_size_and_offset(unbacked(ShapeEnv()), 4, 1, OffsetMode.ALL)[1] == []


def test_skip_offset_asks_for_no_offsets():
    size = backed(ShapeEnv(), 16)
    assert _utils._get_shard_size_and_offsets(size, 4, 1, strided(0, 2), None, size, True) == (4, None)
