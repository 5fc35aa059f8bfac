"""`async_save` from a spawned process, which by itself has neither the fixes nor a memory of `fully_shard`."""

import copyreg
import os
import pickle
import sys
import types
import warnings
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint._async_process_executor import _AsyncCheckpointRequest
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh, shared_folder
from tests.releases import needs_torch
from tests.strided_oracle import fused_under_fsdp, interleaved, numbered, strided

pytestmark = needs_torch("2.10", "a _StridedShard must be followed by a Shard")


def save_from_another_process(state, name):
    kind = AsyncCheckpointerType.PROCESS
    dcp.async_save(state, checkpoint_id=shared_folder() / name, async_checkpointer_type=kind).result()


@isolated(gloo=2, own_processes="async_save refuses the threaded group")
def test_the_writer_follows_the_process_that_it_writes_for():
    os.environ["MASTER_ADDR"] = "127.0.0.1"
    sys.modules["__main__"] = types.ModuleType("__main__")  # The writer imports no script.
    mesh, full = make_mesh(2), numbered(13, 3)
    state = {"model": {"w": interleaved(full, mesh, [strided(0, 3)])}}
    save_from_another_process(state, "patched")
    dist.barrier()
    loaded = torch.zeros_like(full)
    dcp.load({"model": {"w": loaded}}, checkpoint_id=shared_folder() / "patched")
    assert_same(loaded, full)

    with dtensor_fixes.disabled("strided-checkpoints"), pytest.raises(dcp.CheckpointException):
        save_from_another_process(state, "stock")
    save_from_another_process(state, "patched again")


@isolated(fake=4)
def write_request(path):
    warnings.filterwarnings("ignore", "fully_shard has cut")
    state = fused_under_fsdp(numbered(12, 4), make_mesh(2, 2, names=("dp", "tp")), fsdp_dim=0).state_dict()
    # Only the request's own reducer: that of tensors uses shared memory, which would not outlive this process.
    copyreg.pickle(_AsyncCheckpointRequest, ForkingPickler._extra_reducers[_AsyncCheckpointRequest])
    path.write_bytes(pickle.dumps(_AsyncCheckpointRequest({"nested": [state]}, None)))


@isolated(fake=4)
def plan_request(path):
    weight = pickle.loads(path.read_bytes()).staged_state_dict["nested"][0]["weight"]
    with pytest.raises(NotImplementedError, match="shard_placement_fn"):
        weight.__create_write_items__("weight", weight)


def test_a_request_carries_the_refusal_of_fsdp_over_a_fused_weight(tmp_path):
    write_request(tmp_path / "request")
    plan_request(tmp_path / "request")
