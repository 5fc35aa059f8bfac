"""Lays a model out as torchtitan does: stages, then TP, checkpointing, compile and FSDP."""

from typing import Any

import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_module, distribute_tensor
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    PrepareModuleOutput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)

from dtensor_fixes.reproducers.harness import make_mesh
from scripts.jobs.job import V_SCHEDULES, Degrees, Job
from scripts.jobs.model import Experts, FeedForward, Model, number_of_blocks


def mesh_for(job: Job, degrees: Degrees) -> DeviceMesh:
    return make_mesh(job.pipeline_ranks, *degrees, names=("pp", *Degrees._fields))


def parts_of(job: Job, mesh: DeviceMesh) -> dict[int, Model]:
    """This rank's stages by their indices. Without a pipeline, the one part is the whole model."""
    if job.schedule is None:
        return {0: _parallelize(Model(job), job, mesh)}
    rank, stages = mesh.get_local_rank("pp"), number_of_blocks(job)
    indices = (rank, stages - 1 - rank) if job.schedule in V_SCHEDULES else range(rank, stages, 2)
    return {index: _parallelize(_stage(job, index), job, mesh) for index in indices}


def _stage(job: Job, index: int) -> Model:
    model = Model(job)
    model.blocks = nn.ModuleDict({str(index): model.blocks[str(index)]})
    if index != 0:
        model.embedding = None
    if index != number_of_blocks(job) - 1:
        model.norm = model.head = None
    return model


def _parallelize(model: Model, job: Job, mesh: DeviceMesh) -> Model:
    if mesh["tp"].size() > 1:
        _apply_tp(model, job, mesh["tp"])
    branches = [block.branch for block in model.blocks.values() if block.branch is not None]
    for name in model.blocks:
        if job.checkpointing:
            model.blocks[name] = checkpoint_wrapper(model.blocks[name])
        if job.compile == "blocks":
            model.blocks[name] = torch.compile(model.blocks[name], backend="aot_eager")
    if mesh["replicate"].size() > 1 or mesh["shard"].size() > 1 or job.mixed_precision:
        data_mesh = mesh["replicate", "shard"] if mesh["replicate"].size() > 1 else mesh["shard"]
        policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32) if job.mixed_precision else MixedPrecisionPolicy()
        for unit in (*(branches if job.branch == "unit" else ()), *model.blocks.values(), model):
            fully_shard(unit, mesh=data_mesh, mp_policy=policy)
    if job.compile == "whole":
        model.compile(backend="aot_eager")
    return model


def _apply_tp(model: Model, job: Job, mesh: DeviceMesh) -> None:
    between = Shard(1) if job.sequence_parallel else Replicate()
    outputs: dict[str, Any] = {"use_local_output": not job.dtensor_activations}
    gathering = PrepareModuleInput(input_layouts=between, desired_input_layouts=Replicate())
    for module in list(model.modules()):
        if isinstance(module, nn.Embedding):
            style = RowwiseParallel(input_layouts=Replicate(), output_layouts=between, **outputs)
            parallelize_module(module, mesh, style)
        elif isinstance(module, nn.LayerNorm) and job.sequence_parallel:
            parallelize_module(module, mesh, SequenceParallel())
        elif isinstance(module, nn.LayerNorm) and job.dtensor_activations:
            distribute_module(module, mesh)  # otherwise its parameters stay plain, as under Transformers' own TP
        elif isinstance(module, FeedForward):
            plan = {"up": ColwiseParallel(**outputs), "down": RowwiseParallel(output_layouts=between, **outputs)}
            parallelize_module(parallelize_module(module, mesh, gathering), mesh, plan)
        elif isinstance(module, Experts):
            for name, placement in (("router", Replicate()), ("up", Shard(0)), ("down", Shard(0))):
                setattr(module, name, nn.Parameter(distribute_tensor(getattr(module, name), mesh, [placement])))
            reducing = PrepareModuleOutput(output_layouts=Partial(), desired_output_layouts=between, **outputs)
            parallelize_module(parallelize_module(module, mesh, gathering), mesh, reducing)
    if model.head is not None:
        logits = Shard(-1) if job.loss_parallel else Replicate()
        style = ColwiseParallel(input_layouts=between, output_layouts=logits, use_local_output=not job.loss_parallel)
        parallelize_module(model.head, mesh, style)
        if job.tied and model.embedding is not None:
            model.head.weight = model.embedding.weight
