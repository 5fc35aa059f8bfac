"""A small language model. The same code runs on plain tensors and on DTensors."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

from dtensor_fixes.reproducers import harness
from scripts.jobs.job import ONE_STAGE_SCHEDULES, Job


class Sizes(NamedTuple):
    vocabulary: int
    width: int
    hidden: int
    experts: int
    sequence: int


def sizes_of(job: Job) -> Sizes:
    """A layer norm over just a few features would magnify bfloat16's rounding until it hid a fault."""
    return Sizes(19, 49, 65, 5, 5) if job.uneven else Sizes(18, 48, 72, 6, 6)


class FeedForward(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(sizes.width, sizes.hidden), nn.Linear(sizes.hidden, sizes.width, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.down(F.silu(self.up(x)))


class Experts(nn.Module):
    """Every token visits every expert. A choice among them could flip with a rounding error."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.router = nn.Parameter(torch.randn(sizes.width, sizes.experts) / sizes.width**0.5)
        self.up = nn.Parameter(torch.randn(sizes.experts, sizes.width, sizes.hidden) / sizes.width**0.5)
        self.down = nn.Parameter(torch.randn(sizes.experts, sizes.hidden, sizes.width) / sizes.hidden**0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens = x.flatten(0, 1)
        shares = (tokens @ self.router).softmax(1).t().unsqueeze(2)
        outputs = torch.bmm(F.silu(torch.bmm(tokens.expand(len(self.up), -1, -1), self.up)), self.down)
        return (outputs * shares).sum(0).view(x.shape)


class Block(nn.Module):
    def __init__(self, sizes: Sizes, has_experts: bool, has_branch: bool) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(sizes.width)
        self.mixer = Experts(sizes) if has_experts else FeedForward(sizes)
        self.branch = FeedForward(sizes) if has_branch else None
        self.takes_branch = True

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.norm(x)
        x = x + self.mixer(normed)
        if self.branch is not None and self.takes_branch:
            x = x + self.branch(normed)
        return x


class Model(nn.Module):
    """A pipeline stage is a model that lacks some of its parts."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        torch.manual_seed(0)
        sizes = sizes_of(job)
        self.embedding: nn.Embedding | None = nn.Embedding(sizes.vocabulary, sizes.width)
        self.blocks = nn.ModuleDict()
        for index in range(number_of_blocks(job)):
            self.blocks[str(index)] = Block(sizes, job.experts and index == 0, job.branch is not None and index == 1)
        self.norm: nn.LayerNorm | None = nn.LayerNorm(sizes.width)
        self.head: nn.Linear | None = nn.Linear(sizes.width, sizes.vocabulary, bias=False)
        self.to(harness.DEVICE)
        if job.tied:
            self.head.weight = self.embedding.weight
        if job.frozen:
            self.blocks["0"].norm.requires_grad_(False)
            self.blocks["1"].mixer.requires_grad_(False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.embedding is not None:
            x = self.embedding(x)
        for block in self.blocks.values():
            x = block(x)
        if self.norm is not None and self.head is not None:
            x = self.head(self.norm(x))
        return x

    def take_branch(self, takes_branch: bool) -> None:
        for module in self.modules():
            if isinstance(module, Block):
                module.takes_branch = takes_branch


def number_of_blocks(job: Job) -> int:
    """With a pipeline, one for each stage."""
    return 2 if job.schedule in (None, *ONE_STAGE_SCHEDULES) else 4
