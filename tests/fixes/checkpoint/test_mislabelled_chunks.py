"""Files that stock torch writes from uneven FSDP + TP, loaded with the fixes."""

import itertools

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import SavePlan, TensorWriteData, WriteItem, WriteItemType
from torch.distributed.tensor import Shard
from torch.distributed.tensor._utils import _compute_local_shape_and_global_offset as shape_and_offset

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh, shared_folder
from tests.releases import needs_torch
from tests.strided_oracle import cut_by_chunk, fsdp_over_tp, numbered, strided

pytestmark = needs_torch("2.10", "checkpoints are saved with the right labels")


@isolated(gloo=6)
def test_seven_rows_on_three_by_two():
    mesh, full = make_mesh(3, 2, names=("dp", "tp")), numbered(7, 2)
    weight = fsdp_over_tp(full, mesh).weight.detach()
    with dtensor_fixes.disabled():
        dcp.save({"sharded": weight, "plain": weight}, checkpoint_id=shared_folder() / "stock")
    dcp.save({"sharded": weight, "plain": weight}, checkpoint_id=shared_folder() / "patched")
    for saver in ("stock", "patched"):
        state = {"sharded": torch.zeros_like(weight), "plain": torch.zeros_like(full)}
        dcp.load(state, checkpoint_id=shared_folder() / saver)
        assert_same(state["sharded"].to_local(), weight.to_local(), saver)
        assert_same(state["plain"], full, saver)


class EveryRank(dcp.DefaultSavePlanner):
    """Plans for all ranks of a dp x tp mesh in one process, with the labels that the torch in force gives them."""

    def __init__(self, full, dp, tp, dim):
        super().__init__(flatten_state_dict=False)
        self.plans, self.held = [], {}
        for d, t in itertools.product(range(dp), range(tp)):
            sizes, offsets = map(
                torch.Size, shape_and_offset(full.shape, (dp, tp), [d, t], [strided(dim, tp), Shard(dim)])
            )
            data = TensorWriteData(ChunkStorageMetadata(offsets, sizes), TensorProperties(full.dtype), full.shape)
            self.plans.append(SavePlan([WriteItem(MetadataIndex("w", offsets), WriteItemType.SHARD, tensor_data=data)]))
            self.held.setdefault(offsets, cut_by_chunk(cut_by_chunk(full, tp, t, dim=dim), dp, d, dim=dim))

    def create_global_plan(self, all_plans):
        # Of ranks with the same label, the first one writes.
        items = {plan.items[0].index: plan.items[0] for plan in self.plans}
        others = [item for item in all_plans[0].items if item.index.fqn != "w"]
        return super().create_global_plan([SavePlan([*items.values(), *others])])

    def resolve_data(self, write_item):
        return self.held[write_item.index.offset] if write_item.index.fqn == "w" else super().resolve_data(write_item)


@isolated()
def test_every_row_is_found_or_the_loss_is_named():
    exact, lossy = [(9, 4, 2), (17, 4, 2), (26, 4, 3), (47, 5, 3), (133, 11, 3)], [(11, 3, 3), (11, 5, 2)]
    with dtensor_fixes.disabled():
        planners = {
            (rows, dp, tp, dim): EveryRank(numbered(rows, 2).transpose(0, dim), dp, tp, dim)
            for (rows, dp, tp), dim in itertools.product(exact + lossy, (0, 1))
        }
    for case, planner in planners.items():
        full, folder = numbered(case[0], 2).transpose(0, case[3]), {"checkpoint_id": shared_folder() / str(case)}
        dcp.save({"w": full, "other": full}, planner=planner, no_dist=True, **folder)
        state = {"w": torch.zeros_like(full), "other": torch.zeros_like(full)}
        if case[:3] in lossy:
            with pytest.raises(dcp.CheckpointException, match=rf"has only \d+ of the {case[0]} indices of 'w'"):
                dcp.load(state, no_dist=True, **folder)
            del state["w"]
        dcp.load(state, no_dist=True, **folder)
        for loaded in state.values():
            assert_same(loaded, full, str(case))
