"""Interleaved shards in checkpoints and in full state dicts."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.metadata import MetadataIndex
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh, refusal, shared_folder
from tests.releases import needs_torch
from tests.strided_oracle import fused_under_fsdp, interleaved, left_to_right, numbered, strided

pytestmark = needs_torch("2.10", "a _StridedShard must be followed by a Shard")

SHAPES = [(24, 12), (13, 7), (2, 5), (0, 4)]


def layouts():
    line, square = make_mesh(4), make_mesh(2, 2)
    return [
        (line, [strided(0, 3)]),
        (line, [strided(1, 2)]),
        (square, [Replicate(), strided(0, 2)]),
        (square, [Shard(0), strided(0, 3)]),
        (square, [strided(0, 3), Shard(0)]),
        (square, [strided(1, 3), strided(0, 2)]),
    ]


def state_of(layouts, scale=1):
    return {
        f"{shape} {position}": interleaved(numbered(*shape) * scale, *layout)
        for shape in SHAPES
        for position, layout in enumerate(layouts)
    }


def assert_same_state(got, want):
    for name in want:
        assert_same(got[name].to_local(), want[name].to_local(), name)


@isolated(gloo=4)
def test_resharding_and_exchange_with_stock_torch():
    saved_as = layouts()
    loaded_as = saved_as[1:] + saved_as[:1]
    dcp.save(state_of(saved_as), checkpoint_id=shared_folder() / "patched")
    state = state_of(loaded_as, scale=0)
    dcp.load(state, checkpoint_id=shared_folder() / "patched")
    assert_same_state(state, state_of(loaded_as))

    plain = [(saved_as[0][0], [Shard(1)])] * len(saved_as)
    with dtensor_fixes.disabled():
        state = state_of(plain, scale=0)
        dcp.load(state, checkpoint_id=shared_folder() / "patched")
        assert_same_state(state, state_of(plain))
        dcp.save(state, checkpoint_id=shared_folder() / "stock")
    state = state_of(saved_as, scale=0)
    dcp.load(state, checkpoint_id=shared_folder() / "stock")
    assert_same_state(state, state_of(saved_as))


@isolated(gloo=2, own_processes="async_save refuses the threaded group")
def test_async_save_writes_the_values_at_the_time_of_the_call():
    mesh, full = make_mesh(2), numbered(13, 7)
    by_id, by_writer = shared_folder() / "id", shared_folder() / "writer"
    # A storage writer that is passed in stages the state dict in its own way.
    destinations = {by_id: {"checkpoint_id": by_id}, by_writer: {"storage_writer": dcp.FileSystemWriter(by_writer)}}
    for folder, destination in destinations.items():
        weight = interleaved(full, mesh, [strided(1, 3)])
        saving = dcp.async_save({"w": weight}, **destination)
        weight.to_local().zero_()
        saving.result()
        loaded = torch.zeros_like(full)
        dcp.load({"w": loaded}, checkpoint_id=folder)
        assert_same(loaded, full, folder.name)


@isolated(gloo=4, own_processes="broadcast_from_rank0 fails on the threaded group")
def test_full_state_dicts():
    full = numbered(13, 7)
    for mesh, placements in layouts():
        for broadcast, device in [(False, mesh.device_type), (True, mesh.device_type), (True, "meta")]:
            layer = torch.nn.Linear(7, 13, bias=False)
            layer.weight = torch.nn.Parameter(interleaved((full * 0).to(device), mesh, placements))
            options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=broadcast)
            set_model_state_dict(layer, {"weight": full.clone()}, options=options)
            assert_same(layer.weight.detach().to_local(), left_to_right(full, mesh, placements), f"{placements}")


@isolated(fake=2)
def test_a_chunk_that_the_rank_does_not_hold_is_refused():
    weight = distribute_tensor(numbered(8), make_mesh(2), [strided(0, 2)], src_data_rank=None)
    with refusal(ValueError, match=r"holds no chunk of 'w' that starts at \(2,\)"):
        weight.__get_tensor_shard__(MetadataIndex("w", [2]))


@isolated(fake=2)
def test_safetensors_would_drop_chunks_and_is_refused():
    weight = distribute_tensor(numbered(8), make_mesh(2), [strided(0, 2)], src_data_rank=None)
    writer = dcp.FileSystemWriter(shared_folder(), serialization_format=SerializationFormat.SAFETENSORS)
    with pytest.raises(dcp.CheckpointException, match="2 separate chunks of 'w'"):
        dcp.save({"w": weight}, storage_writer=writer, no_dist=True)


@isolated(gloo=4)
def test_fsdp_over_a_fused_weight_must_cut_another_dimension():
    mesh, full = make_mesh(2, 2, names=("dp", "tp")), numbered(12, 4)
    with pytest.warns(UserWarning, match="shard_placement_fn"):
        state = fused_under_fsdp(full, mesh, fsdp_dim=0).state_dict()
    with pytest.raises(dcp.CheckpointException, match="shard_placement_fn"):
        dcp.save(state, checkpoint_id=shared_folder() / "refused")

    loaded = torch.zeros_like(full)
    dcp.save(fused_under_fsdp(full, mesh, fsdp_dim=1).state_dict(), checkpoint_id=shared_folder() / "columns")
    dcp.load({"weight": loaded}, checkpoint_id=shared_folder() / "columns")
    assert_same(loaded, full)


@isolated(fake=4)
def test_a_weight_that_was_sharded_before_the_fixes_is_refused_too():
    mesh = make_mesh(2, 2, names=("dp", "tp"))
    with dtensor_fixes.disabled():
        layer = fused_under_fsdp(numbered(12, 4), mesh, fsdp_dim=0)
    with pytest.raises(dcp.CheckpointException, match="shard_placement_fn"):
        dcp.save(layer.state_dict(), checkpoint_id=shared_folder(), no_dist=True)

    as_described = interleaved(numbered(24, 4), mesh, layer.weight.placements)
    dcp.save({"w": numbered(24, 4)}, checkpoint_id=shared_folder(), no_dist=True)
    loaded = torch.zeros_like(as_described)
    dcp.load({"w": loaded}, checkpoint_id=shared_folder(), no_dist=True)
    assert_same(loaded.to_local(), as_described.to_local())
