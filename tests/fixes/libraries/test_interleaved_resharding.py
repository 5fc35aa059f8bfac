import itertools

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import Replicate, Shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh, refusal, shared_folder
from tests.strided_oracle import fsdp_over_tp, interleaved, numbered, strided

pytest.importorskip("torch_checkpointing", reason="needs torch_checkpointing")

from torch_checkpointing import default_resharder
from torch_checkpointing.distributed_metadata import DistributedItemMetadata, GlobalObjectMetadata
from torch_checkpointing.storage.filesystem import LocalFileSystemStorageConfig


def reshard(source, target, name):
    resharder, ranks = default_resharder.DefaultResharder(), tuple(range(dist.get_world_size()))
    ((path, sharding),) = resharder.extract_sharding_metadata(name, {"w": source}).items()
    saved = DistributedItemMetadata({path: [GlobalObjectMetadata(sharding, ranks)]}, dict.fromkeys(ranks))
    torch.save({"w": source.to_local()}, shared_folder() / saved.get_layout_info(dist.get_rank(), name).file_path)
    dist.barrier()
    state = {"w": torch.zeros_like(target)}
    wanted, storage = resharder.extract_sharding_metadata(name, state), LocalFileSystemStorageConfig().create_storage()
    assert resharder.load(shared_folder(), name, wanted, saved, state, storage) == []
    assert_same(state["w"].to_local(), target.to_local(), f"{source.placements} to {target.placements}")


@isolated(gloo=6)
def test_between_interleaved_uneven_and_plain_layouts():
    mesh, full = make_mesh(3, 2, names=("dp", "tp")), numbered(7, 13)
    layouts = [[Replicate(), strided(1, 3)], [strided(1, 2), strided(0, 2)], [Shard(1), Shard(0)]]
    tensors = [fsdp_over_tp(full, mesh).weight.detach(), *(interleaved(full, mesh, each) for each in layouts)]
    for number, (source, target) in enumerate(itertools.product(tensors, repeat=2)):
        reshard(source, target, f"pair{number}")

    like_fsdp_over_fused = interleaved(full, mesh, [strided(1, 2), strided(1, 3)])
    reshard(like_fsdp_over_fused, like_fsdp_over_fused, "same")
    with refusal(NotImplementedError, match="shard_placement_fn"):
        reshard(like_fsdp_over_fused, tensors[0], "other")

    (sharding,) = default_resharder.DefaultResharder().extract_sharding_metadata("model", {"w": tensors[1]}).values()
    with refusal(NotImplementedError, match="several separate parts"):
        default_resharder.compute_local_shard_info(sharding, 0)
