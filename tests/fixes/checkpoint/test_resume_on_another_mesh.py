"""Train, checkpoint and resume on another mesh. Plain FSDP2 + TP, since torchtitan refuses an uneven TP shard."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh, shared_folder
from tests.releases import needs_torch

VOCABULARY, WIDTH = 505, 8


def make_head(mesh=None):
    torch.manual_seed(0)
    head = torch.nn.Linear(WIDTH, VOCABULARY, bias=False)
    if mesh is not None:
        if "tp" in mesh.mesh_dim_names:
            parallelize_module(head, mesh["tp"], ColwiseParallel(output_layouts=Replicate()), src_data_rank=None)
        fully_shard(head, mesh=mesh["dp"])
    return head, torch.optim.AdamW(head.parameters(), lr=0.1)


def train(head, optimizer, steps):
    for step in steps:
        torch.manual_seed(step)
        torch.nn.functional.cross_entropy(head(torch.randn(4, WIDTH)), torch.randint(VOCABULARY, (4,))).backward()
        optimizer.step()
        optimizer.zero_grad()


def state_of(head, optimizer):
    return dict(zip(["model", "optimizer"], get_state_dict(head, optimizer)))


def resume(mesh):
    head, optimizer = make_head(mesh)
    state = state_of(head, optimizer)
    dcp.load(state, checkpoint_id=shared_folder() / "checkpoint")
    set_state_dict(head, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    return head, optimizer


@needs_torch("2.10", "checkpoints load with the right rows")
@isolated(gloo=6)
def test_only_patched_resumes_exactly_on_a_mesh_that_does_not_divide_the_vocabulary():
    head, optimizer = make_head(make_mesh(6, names=["dp"]))
    train(head, optimizer, steps=[1, 2])
    dcp.save(state_of(head, optimizer), checkpoint_id=shared_folder() / "checkpoint")
    saved = head.weight.detach().full_tensor()

    mesh = make_mesh(3, 2, names=["dp", "tp"])
    with dtensor_fixes.disabled(), pytest.raises(dcp.CheckpointException):
        resume(mesh)

    head, optimizer = resume(mesh)
    assert torch.equal(head.weight.detach().full_tensor(), saved)
    train(head, optimizer, steps=[3])
    plain, plain_optimizer = make_head()
    train(plain, plain_optimizer, steps=[1, 2, 3])
    assert_same(head.weight.detach(), plain.weight.detach())
