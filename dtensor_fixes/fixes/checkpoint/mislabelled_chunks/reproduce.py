"""The file that torch 2.10 and later write for seven rows on dp 3 x tp 2 loads with every row in its place."""

import tempfile

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import SavePlan, TensorWriteData, WriteItem, WriteItemType

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated()
def reproduce() -> None:
    full = torch.arange(7.0)
    # For each rank: the offset and the size that it declares, and the rows that it holds.
    ranks = {0: (2, [0, 1]), 4: (1, [4]), 2: (2, [2, 3]), 5: (1, [5]), 6: (1, []), 7: (0, [6])}

    class AllRanks(dcp.DefaultSavePlanner):
        def create_local_plan(self) -> SavePlan:
            items = []
            for offset, (size, _) in ranks.items():
                chunk = ChunkStorageMetadata(torch.Size([offset]), torch.Size([size]))
                data = TensorWriteData(chunk, TensorProperties(full.dtype), full.shape)
                items.append(WriteItem(MetadataIndex("w", [offset]), WriteItemType.SHARD, tensor_data=data))
            return SavePlan(items)

        def resolve_data(self, write_item: WriteItem) -> torch.Tensor:
            return full[ranks[write_item.index.offset[0]][1]]

    loaded = torch.zeros_like(full)
    with tempfile.TemporaryDirectory() as folder:
        dcp.save({"w": full}, checkpoint_id=folder, planner=AllRanks(flatten_state_dict=False), no_dist=True)
        try:
            dcp.load({"w": loaded}, checkpoint_id=folder, no_dist=True)
        except dcp.CheckpointException as error:
            raise error.failures[0][0] from None
    assert_same(loaded, full, "rows loaded")
