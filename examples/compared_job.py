"""Trains on one device, or with FSDP2 under torchrun, on the same global batches. See docs/check-your-job.md.

    dtensor-fixes run --record one --same-init examples/compared_job.py
    torchrun --nproc-per-node 4 -m dtensor_fixes run --record four --same-init examples/compared_job.py
    dtensor-fixes compare one four

With `--forget-root` it shards the blocks only. The loss still falls, but nothing averages the other gradients.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

VOCABULARY, WIDTH, GLOBAL_BATCH = 101, 32, 16


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.Sequential(
            *(nn.TransformerEncoderLayer(WIDTH, 4, 64, 0.0, batch_first=True) for _ in range(2))
        )
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.embedding(tokens)))


def main() -> None:
    rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    model = Model()
    if world_size > 1:
        dist.init_process_group("gloo")
        mesh = init_device_mesh("cpu", (world_size,))
        for block in model.blocks:
            fully_shard(block, mesh=mesh)
        if "--forget-root" not in sys.argv:
            fully_shard(model, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters())

    for step in range(5):
        # Every rank draws the whole batch and takes its share, so the data does not depend on the number of ranks.
        batch = torch.randint(VOCABULARY, (GLOBAL_BATCH, 12), generator=torch.Generator().manual_seed(step))
        tokens = batch.chunk(world_size)[rank]
        nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()
    if world_size > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
