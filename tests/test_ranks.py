import pytest
import torch
import torch.distributed as dist

import dtensor_fixes
from dtensor_fixes.reproducers.harness import isolated


@isolated(gloo=3)
def test_every_rank_raises_and_names_what_differs():
    dtensor_fixes.verify_ranks()
    pair = dist.new_group([0, 2])
    if dist.get_rank() == 1:
        dtensor_fixes.revert("copy-overlap")
    with pytest.raises(RuntimeError, match=r"copy-overlap.* in force on ranks 0, 2 but not on rank 1"):
        dtensor_fixes.verify_ranks()
    dtensor_fixes.verify_ranks(pair)

    dtensor_fixes.apply()
    if dist.get_rank() == 2:
        torch.__version__ = "2.99.0"
    with pytest.raises(RuntimeError, match=r"on ranks 0, 1; torch 2\.99\.0 on rank 2"):
        dtensor_fixes.verify_ranks()


@isolated(gloo=3)
def test_a_group_for_accelerators_only_needs_no_device():
    everyone, pair = (dist.new_group(ranks, backend="cuda:gloo") for ranks in ([0, 1, 2], [1, 2]))
    for _ in range(3):
        dtensor_fixes.verify_ranks(everyone)
    if dist.get_rank() == 0:
        dtensor_fixes.revert("copy-overlap")
    with pytest.raises(RuntimeError, match=r"copy-overlap.* in force on ranks 1, 2 but not on rank 0"):
        dtensor_fixes.verify_ranks(everyone)
    dtensor_fixes.verify_ranks(pair)
    dtensor_fixes.apply()
    dtensor_fixes.verify_ranks(everyone)
    assert not torch.cuda.is_initialized()


@isolated(gloo=2)
def test_ranks_need_not_import_the_same_modules():
    if dist.get_rank() == 0:
        import torch._inductor.lowering
        import torch.distributed.checkpoint.state_dict  # noqa: F401
    assert dtensor_fixes.verify_ranks() is None


def test_without_a_process_group():
    with pytest.raises(RuntimeError, match="init_process_group"):
        dtensor_fixes.verify_ranks()
