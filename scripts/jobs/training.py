"""One optimizer step of a job, in one process and on a mesh."""

import contextlib
import functools
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed import pipelining
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import loss_parallel

from dtensor_fixes.reproducers import harness
from scripts.jobs.job import ONE_STAGE_SCHEDULES, Degrees, Job
from scripts.jobs.model import Model, number_of_blocks, sizes_of
from scripts.jobs.parallelize import mesh_for, parts_of

MAX_NORM = 0.1  # small enough to clip every step
MICROBATCHES = 4
# Any number of data-parallel ranks and microbatches divides it.
BATCH = 24


class Step(NamedTuple):
    """Whole tensors by the names that they have in the plain model. The gradients are from before clipping."""

    loss: torch.Tensor | None
    gradients: dict[str, torch.Tensor | None]
    weights: dict[str, torch.Tensor]


class Batch(NamedTuple):
    tokens: torch.Tensor
    labels: torch.Tensor
    takes_branch: bool


def batches_of(job: Job, step: int) -> list[Batch]:
    """Those whose gradients one step accumulates."""
    sizes, generator = sizes_of(job), torch.Generator().manual_seed(step)
    batches = []
    for index in range(2 if job.accumulation else 1):
        tokens, labels = torch.randint(sizes.vocabulary, (2, BATCH, sizes.sequence), generator=generator)
        batches.append(
            Batch(tokens.to(harness.DEVICE), labels.to(harness.DEVICE), takes_branch=(step + index) % 2 == 1)
        )
    return batches


def loss_of(job: Job, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten()) / (2 if job.accumulation else 1)


def optimizer_for(job: Job, model: Model) -> torch.optim.Optimizer:
    kind, _, variant = job.optimizer.partition("-")
    options: dict[str, Any] = {variant: True} if variant else {"foreach": False}
    if kind == "sgd":
        return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, **options)
    # With the usual epsilon, the rounding error in a gradient near zero would decide the sign of a whole update.
    optimizer = torch.optim.AdamW if kind == "adamw" else torch.optim.RMSprop
    return optimizer(model.parameters(), lr=0.01, eps=1e-2, **options)


class OneProcess:
    def __init__(self, job: Job) -> None:
        self.job, self.model = job, Model(job)
        self.optimizer = optimizer_for(job, self.model)

    def step(self, number: int) -> Step:
        total = torch.zeros((), device=harness.DEVICE)
        for batch in batches_of(self.job, number):
            self.model.take_branch(batch.takes_branch)
            dtype = torch.bfloat16 if self.job.mixed_precision else torch.float32
            weights = {name: weight.to(dtype) for name, weight in self.model.named_parameters()}
            loss = loss_of(self.job, torch.func.functional_call(self.model, weights, batch.tokens), batch.labels)
            loss.backward()
            total += loss.detach()
        gradients = gradients_of([self.model])
        if self.job.clipping:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), MAX_NORM)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return Step(total, gradients, weights_of([self.model]))


class OnMesh:
    def __init__(self, job: Job, degrees: Degrees) -> None:
        self.job, self.degrees, self.mesh = job, degrees, mesh_for(job, degrees)
        self.parts = parts_of(job, self.mesh)
        self.optimizers = {index: optimizer_for(job, part) for index, part in self.parts.items()}
        self.schedule = self._make_schedule() if job.schedule else None

    def _make_schedule(self) -> Any:
        count, device, group = number_of_blocks(self.job), torch.device(harness.DEVICE), self.mesh.get_group("pp")
        stages = [
            pipelining.PipelineStage(part, index, count, device, group=group) for index, part in self.parts.items()
        ]
        schedule = getattr(pipelining, f"Schedule{self.job.schedule}")
        own = stages[0] if self.job.schedule in ONE_STAGE_SCHEDULES else stages
        return schedule(own, MICROBATCHES, loss_fn=functools.partial(loss_of, self.job))

    def step(self, number: int) -> Step:
        losses, batches = [], batches_of(self.job, number)
        for batch in batches:
            for part in self.parts.values():
                part.take_branch(batch.takes_branch)
            is_sharded = self.job.loss_parallel and self.degrees.tp > 1
            with loss_parallel() if is_sharded else contextlib.nullcontext():
                losses += self._accumulate(
                    self._own_rows(batch.tokens), self._own_rows(batch.labels), batch is batches[-1]
                )
        gradients = gradients_of(self.parts.values())
        if self.job.clipping:
            self._clip()
        for optimizer in self.optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        return Step(self._mean_over_data_ranks(losses), gradients, weights_of(self.parts.values()))

    def _own_rows(self, rows: torch.Tensor) -> torch.Tensor:
        rank = self.mesh.get_local_rank("replicate") * self.degrees.shard + self.mesh.get_local_rank("shard")
        return rows.chunk(self.degrees.replicate * self.degrees.shard)[rank]

    def _accumulate(self, tokens: torch.Tensor, labels: torch.Tensor, is_last: bool) -> list[torch.Tensor]:
        """Returns what this adds to the step's loss, which is nothing on a rank without the last stage."""
        if self.schedule is None:
            if isinstance(self.parts[0], FSDPModule):
                self.parts[0].set_requires_gradient_sync(is_last)
            loss = loss_of(self.job, self.parts[0](tokens), labels)
            loss.backward()
            return [whole(loss)]
        losses: list[torch.Tensor] = []
        inputs = (tokens,) if 0 in self.parts else ()
        targets = {"target": labels, "losses": losses} if number_of_blocks(self.job) - 1 in self.parts else {}
        self.schedule.step(*inputs, **targets)
        return [whole(loss) / MICROBATCHES for loss in losses]

    def _clip(self) -> None:
        parameters = [parameter for part in self.parts.values() for parameter in part.parameters()]
        if self.schedule is None:
            torch.nn.utils.clip_grad_norm_(parameters, MAX_NORM)
            return
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        squares = whole(torch.nn.utils.get_total_norm(gradients)).square()
        dist.all_reduce(squares, group=self.mesh.get_group("pp"))
        torch.nn.utils.clip_grads_with_norm_(parameters, MAX_NORM, squares.sqrt())

    def _mean_over_data_ranks(self, losses: list[torch.Tensor]) -> torch.Tensor | None:
        if not losses:
            return None
        total = torch.stack(losses).sum()
        for name in ("replicate", "shard"):
            dist.all_reduce(total, group=self.mesh.get_group(name))
        return total / (self.degrees.replicate * self.degrees.shard)


def whole(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).clone()


def weights_of(parts: Iterable[Model]) -> dict[str, torch.Tensor]:
    return {name: whole(parameter) for name, parameter in _named_parameters(parts).items()}


def gradients_of(parts: Iterable[Model]) -> dict[str, torch.Tensor | None]:
    parameters = _named_parameters(parts).items()
    return {name: None if parameter.grad is None else whole(parameter.grad) for name, parameter in parameters}


def _named_parameters(parts: Iterable[Model]) -> dict[str, torch.nn.Parameter]:
    wrappers = r"_orig_mod\.|_checkpoint_wrapped_module\."
    return {re.sub(wrappers, "", name): parameter for part in parts for name, parameter in part.named_parameters()}
