import itertools
import warnings

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict, set_model_state_dict
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh, shared_folder
from tests.fixes.pending import check, laid_out
from tests.releases import TORCH
from tests.strided_oracle import chunks_of, cut_by_chunk, fused_under_fsdp, numbered, strided

refused_on_2_10 = pytest.mark.skipif(TORCH == (2, 10), reason="torch 2.10 refuses to redistribute interleaved shards")


@refused_on_2_10
@isolated(gloo=4)
def test_moving_interleaved_shards():
    mesh, fused = make_mesh(2, 2), strided(0, 3)
    layouts = [[Replicate(), fused], [Shard(1), fused], [fused, Replicate()], [Shard(0), Shard(1)]]
    for rows in (12, 10):
        whole = numbered(rows, 5)
        for source, target in itertools.permutations(layouts, 2):
            x, _ = laid_out(mesh, whole, *source)
            assert_same(x.redistribute(placements=target), whole, f"{rows} rows, {source} to {target}")
        terms = DTensor.from_local(whole, mesh, [Replicate(), Partial()])
        assert_same(terms.redistribute(placements=layouts[0]), whole * 2, f"{rows} rows, scattered")
        check("twice", lambda x: x * 2 + x, laid_out(mesh, whole, *layouts[1]))
        check("with replicated", torch.add, laid_out(mesh, whole, *layouts[0]), laid_out(mesh, whole))
        check("with plain", torch.add, laid_out(mesh, whole, *layouts[0]), laid_out(mesh, whole, Replicate(), Shard(0)))


@pytest.mark.skipif(TORCH != (2, 9), reason="later releases can describe these shards")
@isolated(fake=2)
def test_a_checkpoint_is_refused_on_2_9():
    x, _ = laid_out(make_mesh(2), numbered(12, 2), strided(0, 3))
    with pytest.raises(dcp.CheckpointException, match="interleaved-layouts"):
        dcp.save({"x": x}, checkpoint_id=shared_folder() / "saved", no_dist=True)


@isolated(gloo=4)
def test_operands_that_are_cut_in_different_orders():
    mesh = make_mesh(2, 2)
    for rows in (8, 7):
        for layouts in itertools.permutations([[strided(0, 2), Shard(0)], [Shard(0), Shard(0)]]):
            for name, op in {"add": torch.add, "add_": torch.Tensor.add_, "mm": lambda a, b: a.t() @ b}.items():
                check(f"{name} of {rows} rows", op, *(laid_out(mesh, torch.randn(rows, 2), *own) for own in layouts))
            whole = torch.randn(rows, 2)
            first, second = (laid_out(mesh, whole, *own)[0] for own in layouts)
            assert torch.equal(first, second)
            torch.neg(first, out=second.data)
            assert_same(second, -whole, "out=")


@refused_on_2_10
@isolated(gloo=4)
def test_full_state_dicts_of_a_weight_that_fsdp_cut_along_its_interleaved_dimension():
    warnings.filterwarnings("ignore", "fully_shard has cut")
    mesh = make_mesh(2, 2, names=("dp", "tp"))
    dp, tp = mesh.get_coordinate()
    for rows, broadcast in itertools.product((24, 12), (False, True)):
        whole = numbered(rows, 2)
        layer = fused_under_fsdp(whole, mesh, fsdp_dim=0)
        assert_same(get_model_state_dict(layer, options=StateDictOptions(full_state_dict=True))["weight"], whole)
        state = {"weight": -whole} if dist.get_rank() == 0 or not broadcast else {}
        set_model_state_dict(
            layer, state, options=StateDictOptions(full_state_dict=True, broadcast_from_rank0=broadcast)
        )
        assert_same(layer.weight.to_local(), chunks_of(cut_by_chunk(-whole, 2, tp, factor=3), 2)[dp], "the rows loaded")
        assert_same(layer.weight * 2, -whole * 2)
        column, plain_column = laid_out(mesh, numbered(rows, 1))
        assert_same((layer.weight * column).t(), (-whole * plain_column).t(), "tensors of other shapes")
        layer.unshard()
        assert_same(layer.weight, -whole, "what the forward pass uses")
