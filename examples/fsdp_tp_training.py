"""Trains with FSDP2 + TP on a vocabulary that the mesh does not divide, and checks the checkpoint's rows.

    torchrun --standalone --nproc-per-node 6 examples/fsdp_tp_training.py CHECKPOINT_FOLDER

Without the fixes (DTENSOR_FIXES_DISABLE=all), torch 2.10 and later fail the last check.
"""

import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

import dtensor_fixes

VOCABULARY, WIDTH = 505, 16


def main(checkpoint: str) -> None:
    dist.init_process_group("gloo")
    dtensor_fixes.verify_ranks()
    mesh = init_device_mesh("cpu", (3, 2), mesh_dim_names=("dp", "tp"))

    torch.manual_seed(0)
    head = torch.nn.Linear(WIDTH, VOCABULARY, bias=False)
    parallelize_module(head, mesh["tp"], ColwiseParallel(output_layouts=Replicate()))
    fully_shard(head, mesh=mesh["dp"])
    optimizer = torch.optim.AdamW(head.parameters())

    torch.manual_seed(mesh["dp"].get_local_rank())
    for _ in range(3):
        hidden, labels = torch.randn(8, WIDTH), torch.randint(VOCABULARY, (8,))
        torch.nn.functional.cross_entropy(head(hidden), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    dcp.save(head.state_dict(), checkpoint_id=checkpoint)
    unsharded = {"weight": torch.zeros(VOCABULARY, WIDTH)}
    dcp.load(unsharded, checkpoint_id=checkpoint)
    torch.testing.assert_close(unsharded["weight"], head.weight.detach().full_tensor(), rtol=0, atol=0)
    if dist.get_rank() == 0:
        print("The checkpoint holds every row in its place.")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
