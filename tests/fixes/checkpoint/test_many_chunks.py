"""The work that a checkpoint of many chunks takes, counted in calls, and the checks that it must keep."""

import sys
from collections import Counter

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import default_planner
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    Metadata,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import SavePlan

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh, shared_folder
from tests.releases import needs_torch
from tests.strided_oracle import interleaved, numbered, strided

pytestmark = needs_torch("2.10", "a _StridedShard must be followed by a Shard")


def calls_made_by(function, *args, **kwargs):
    names = []
    sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name) if event == "call" else None)
    try:
        function(*args, **kwargs)
    finally:
        sys.setprofile(None)
    return names


@isolated(fake=2)
def test_calls_grow_linearly_when_the_interleaved_dimension_is_not_the_longest():
    mesh, factor, folder = make_mesh(2), 64, {"checkpoint_id": shared_folder(), "no_dist": True}
    weight = interleaved(numbered(2 * factor, 300), mesh, [strided(0, factor)])
    loaded = torch.zeros_like(weight)
    calls = Counter(calls_made_by(dcp.save, {"w": weight}, **folder) + calls_made_by(dcp.load, {"w": loaded}, **folder))
    assert_same(loaded.to_local(), weight.to_local())
    assert calls["_check_box_overlap"] <= factor and calls["_check_shard_metadata_pair_overlap"] == factor
    assert calls["shard_runs"] == weight.ndim

    rows = [ChunkStorageMetadata(torch.Size([row, 0]), torch.Size([1, 300])) for row in range(2 * factor)]
    of_all_ranks = Metadata({"w": TensorStorageMetadata(TensorProperties(torch.float32), weight.shape, rows)})
    assert "_check_box_overlap" not in calls_made_by(
        default_planner._validate_global_plan, [SavePlan([])] * 2, of_all_ranks
    )


@isolated(fake=4, rank=1)
def test_a_stored_chunk_is_read_once_and_a_planner_still_sees_each_part():
    class Doubling(dcp.DefaultLoadPlanner):
        def resolve_tensor(self, read_item):
            self.buffer = torch.empty(read_item.lengths)
            return self.buffer

        def commit_tensor(self, read_item, tensor):
            super().resolve_tensor(read_item).copy_(self.buffer * 2)

    mesh, full, folder = make_mesh(2, 2), numbered(17, 13), {"checkpoint_id": shared_folder(), "no_dist": True}
    dcp.save({"w": full.half(), "step": 7}, **folder)
    weight = interleaved(full, mesh, [strided(0, 4), strided(1, 3)])
    state = {"w": torch.zeros_like(weight), "step": 0}
    calls = calls_made_by(dcp.load, state, planner=Doubling(), **folder)
    assert_same(state["w"].to_local(), weight.to_local() * 2)
    assert state["step"] == 7 and calls.count("_slice_file") == 2


@pytest.mark.parametrize(
    "spans, is_valid",
    [
        ([(2, 2), (0, 2), (5, 3), (4, 1), (8, 0)], (True, True)),
        ([(0, 2), (2, 2), (3, 2), (6, 2)], (False, False)),
        ([(0, 2), (2, 2), (2, 2), (6, 2)], (False, False)),
        ([(0, 2), (2, 2), (6, 2)], (True, False)),
        ([(1, 2), (3, 2), (5, 4)], (False, False)),
    ],
    ids=["tiling", "overlap", "duplicate", "gap", "out of bounds"],
)
@pytest.mark.parametrize("ranks", [1, 2])
def test_many_chunks_are_judged_as_on_stock(spans, is_valid, ranks):
    chunks = [ChunkStorageMetadata(torch.Size([start, 0]), torch.Size([size, 9])) for start, size in spans]
    entry = TensorStorageMetadata(TensorProperties(torch.float32), torch.Size([8, 9]), list(chunks))
    # Torch answers with a bool or, from 2.12, with a list of errors.
    verdict = default_planner._validate_global_plan([SavePlan([])] * ranks, Metadata({"w": entry}))
    assert (verdict in (True, [])) == is_valid[ranks - 1] and entry.chunks == chunks
