"""A fused weight, of which each rank holds a part of every half, is resharded from a whole tensor."""

import tempfile
from pathlib import Path

import torch
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(fake=2, rank=1)
def reproduce() -> None:
    if issubclass(_StridedShard, Shard):
        raise NotApplicable("a _StridedShard must be followed by a Shard")
    from torch_checkpointing.default_resharder import DefaultResharder
    from torch_checkpointing.distributed_metadata import DistributedItemMetadata, GlobalObjectMetadata
    from torch_checkpointing.storage.filesystem import LocalFileSystemStorageConfig

    mesh, full = make_mesh(2), torch.arange(24.0).view(12, 2)
    rows = torch.cat([half.chunk(2)[mesh.get_rank()] for half in full.chunk(2)])
    state = {"w": DTensor.from_local(torch.zeros_like(rows), mesh, [_StridedShard(0, split_factor=2)])}

    resharder = DefaultResharder()
    ((path, sharding),) = resharder.extract_sharding_metadata("model", {"w": full}).items()
    saved = DistributedItemMetadata({path: [GlobalObjectMetadata(sharding, ranks=(0,))]}, {0: None})
    with tempfile.TemporaryDirectory() as folder:
        torch.save({"w": full}, Path(folder) / saved.get_layout_info(0, "model").file_path)
        wanted = resharder.extract_sharding_metadata("model", state)
        resharder.load(Path(folder), "model", wanted, saved, state, LocalFileSystemStorageConfig().create_storage())
    assert_same(state["w"].to_local(), rows, "rows loaded")
