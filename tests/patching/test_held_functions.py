"""From 2.10 torch's C++ dispatcher keeps the Python methods that it has called once."""

import pytest
import torch
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor._dispatch import OpDispatcher

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.releases import needs_torch


def table_after_zeroing_a_row(whole, mesh):
    table = distribute_tensor(whole.clone(), mesh, [Shard(0)])
    table[3].zero_()
    return table


@pytest.mark.parametrize("first_op_is_stock", [True, False])
@isolated(gloo=2)
def test_writes_follow_the_fixes_whatever_was_in_force_at_the_first_op(first_op_is_stock):
    whole, mesh = torch.randn(6, 4), make_mesh(2)
    zeroed = whole.index_fill(0, torch.tensor(3), 0)
    if first_op_is_stock:
        dtensor_fixes.revert()
    table_after_zeroing_a_row(whole, mesh)

    dtensor_fixes.apply()
    assert_same(table_after_zeroing_a_row(whole, mesh), zeroed)
    assert_same(distribute_tensor(whole, mesh, [Shard(0)]).sum(0).exp_(), whole.sum(0).exp())

    dtensor_fixes.revert()
    assert_same(table_after_zeroing_a_row(whole, mesh), whole)  # Stock loses the write.


@needs_torch("2.10", "dispatch is in Python")
@isolated()
def test_a_held_function_is_torchs_own_again_after_revert_and_may_be_put_back_by_others():
    dtensor_fixes.revert()
    stock = OpDispatcher._dispatch_fast_path_python_tail
    code, keyword_defaults = stock.__code__, stock.__kwdefaults__
    assert code.co_filename.endswith("_dispatch.py")

    dtensor_fixes.apply()
    OpDispatcher._dispatch_fast_path_python_tail = stock
    assert "unrecognized" not in {status.state for status in dtensor_fixes.status()}

    dtensor_fixes.revert()
    assert OpDispatcher._dispatch_fast_path_python_tail is stock
    assert (stock.__code__, stock.__kwdefaults__) == (code, keyword_defaults)
