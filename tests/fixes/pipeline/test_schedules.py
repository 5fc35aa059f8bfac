"""Every schedule accumulates the gradients of one process."""

import copy

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed import pipelining
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.releases import needs_torch

# The stages of rank 0 and of rank 1.
SINGLE, LOOPED, V = ([0], [1]), ([0, 2], [1, 3]), ([0, 3], [1, 2])
SCHEDULES = {
    pipelining.ScheduleGPipe: SINGLE,
    pipelining.Schedule1F1B: SINGLE,
    pipelining.ScheduleInterleaved1F1B: LOOPED,
    pipelining.ScheduleLoopedBFS: LOOPED,
    pipelining.ScheduleInterleavedZeroBubble: LOOPED,
    pipelining.ScheduleZBVZeroBubble: V,
    pipelining.ScheduleDualPipeV: V,
}
pytestmark = needs_torch("2.10", "stages cannot connect over gloo")
two_ranks = isolated(gloo=2, own_processes="stages send to each other")


class Layer(nn.Module):
    """`function(layer, *inputs)` with two linear layers and a batch norm to choose from."""

    def __init__(self, function):
        super().__init__()
        self.a, self.b, self.norm, self.function = nn.Linear(4, 4), nn.Linear(4, 4), nn.BatchNorm1d(4), function

    def forward(self, *inputs):
        return self.function(self, *inputs)


def dense(layer, x):
    return layer.b(layer.a(x).tanh())


class Pipeline:
    def __init__(self, schedule, first=dense, middle=dense, last=dense, prepare=None, shard=None, **options):
        self.own = SCHEDULES[schedule][dist.get_rank()]
        count = 2 * len(self.own)
        self.plain = nn.ModuleList(map(Layer, [first, *[middle] * (count - 2), last]))
        if prepare:
            prepare(self.plain)
        self.split, self.name = copy.deepcopy(self.plain), schedule.__name__
        self.stages = []
        for index in self.own:
            if shard:
                shard(self.split[index])
            self.stages.append(pipelining.PipelineStage(self.split[index], index, count, torch.device("cpu")))
        self.schedule = schedule(self.stages if count > 2 else self.stages[0], 4, loss_fn=F.mse_loss, **options)

    def run(self, method, **options):
        x, target = torch.randn(12, 4), torch.randn(12, 4)
        if self.stages[-1].is_last:
            options["target"] = target
        method(*[x] * self.stages[0].is_first, **options)
        return x, target

    def step(self, **options):
        x, target = self.run(self.schedule.step, **options)
        for values, microbatch_target in zip(x.chunk(4), target.chunk(4)):
            for layer in self.plain:
                values = layer(*values) if isinstance(values, tuple) else layer(values)
            (F.mse_loss(values, microbatch_target) / (4 if self.schedule.scale_grads else 1)).backward()
        return self

    def evaluate(self):
        with torch.no_grad():
            self.run(self.schedule.eval)
        return self

    def check(self):
        for index in self.own:
            ours, theirs = self.split[index], self.plain[index]
            for (name, got), want in zip(ours.named_parameters(), theirs.parameters()):
                label = f"gradient of {name} in stage {index} of {self.name}"
                if want.grad is None:
                    assert got.grad is None or not got.grad.any(), label
                else:
                    assert got.grad is not None, label
                    assert_same(got.grad, want.grad, label)
            for (name, got), want in zip(ours.named_buffers(), theirs.buffers()):
                assert_same(got, want, f"{name} in stage {index} of {self.name}")
        dist.barrier()


def sharding(**options):
    mesh = make_mesh(2, 1, names=("pp", "dp"))["dp"]

    def shard(layer):
        for module in (layer.a, layer.b, layer):
            fully_shard(module, mesh=mesh, **options)

    return shard


@two_ranks
def test_steps_accumulate_and_an_evaluation_changes_nothing():
    for schedule in SCHEDULES:
        for options in ({}, {"scale_grads": False}, {"shard": sharding(reshard_after_forward=False)}):
            Pipeline(schedule, **options).evaluate().step().step().evaluate().step().check()


@two_ranks
def test_stages_that_fsdp_reshards_after_forward():
    for schedule in SCHEDULES:
        for policy in (MixedPrecisionPolicy(), MixedPrecisionPolicy(reduce_dtype=torch.float64)):
            Pipeline(schedule, shard=sharding(mp_policy=policy)).step().step().check()


@isolated(fake=1)
def test_a_split_backward_pass_refuses_fsdp_below_a_plain_module():
    x, mesh = torch.randn(2, 4), make_mesh(1)
    layer = Layer(dense)
    fully_shard(layer.a, mesh=mesh, reshard_after_forward=True)
    stage = pipelining.PipelineStage(layer, 1, 2, x.device)
    with pytest.raises(RuntimeError, match="zero-bubble-resharded: 'a' is sharded"):
        stage.backward_maybe_with_nosync("input", {"stage_output": [layer(x).sum()], "input_values": [x]})


@needs_torch("2.15", "every step reduces its gradients")
@two_ranks
def test_steps_that_defer_their_reduction():
    for schedule in (pipelining.Schedule1F1B, pipelining.ScheduleInterleaved1F1B):
        pipeline = Pipeline(schedule, shard=sharding(reshard_after_forward=False))
        pipeline.step().step(finalize_gradients=False).step(finalize_gradients=False).step().check()


@two_ranks
def test_a_weight_that_the_first_and_the_last_stage_share():
    def tie(layers):
        layers[-1].b.weight = layers[0].a.weight

    Pipeline(pipelining.ScheduleZBVZeroBubble, prepare=tie).step().step().check()


@two_ranks
def test_inputs_that_are_unused_or_masks_or_passed_on():
    def first(layer, x):
        return x > 0, layer.a(x), layer.b(x), x.argmax(1), layer.b(x).sin()

    def middle(layer, mask, hidden, unused, indices, residual):
        return mask, layer.a(hidden * mask), layer.b(hidden), indices, residual

    def last(layer, mask, hidden, unused, indices, residual):
        return layer.a(hidden) + indices[:, None] * residual

    for schedule in SCHEDULES:
        Pipeline(schedule, first, middle, last).step().step().check()


@two_ranks
def test_an_input_that_only_some_microbatches_use():
    def first(layer, x):
        return x[:, :1].clone(), layer.a(x), layer.b(x)

    def middle(layer, sign, hidden, extra):
        return sign.clone(), layer.a(hidden + extra if sign[0] > 0 else hidden), layer.b(hidden)

    def last(layer, sign, hidden, extra):
        return layer.a(hidden + extra if sign[1] > 0 else hidden)

    for schedule in SCHEDULES:
        Pipeline(schedule, first, middle, last).step().step().check()


@two_ranks
def test_a_frozen_first_stage_and_layers_that_are_used_twice():
    def twice(layer, x):
        return dense(layer, dense(layer, x)).view(3, 4)

    for schedule in SCHEDULES:
        Pipeline(schedule, dense, twice, twice, prepare=lambda layers: layers[0].requires_grad_(False)).step().check()


@two_ranks
def test_running_statistics():
    def normalized(layer, x):
        return layer.a(layer.norm(x))

    for schedule in (pipelining.ScheduleGPipe, pipelining.ScheduleInterleaved1F1B):
        Pipeline(schedule, normalized, normalized, normalized).step().check()


@two_ranks
def test_a_traced_pipeline_passes_on_indices():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 4)

        def forward(self, x):
            indices, hidden = x.argmax(1, keepdim=True), self.a(x)
            pipelining.pipe_split()
            return self.b(hidden * indices)

    plain, rank, x, target = Model(), dist.get_rank(), torch.randn(4, 4), torch.randn(4, 4)
    stage = pipelining.pipeline(copy.deepcopy(plain), (x[:2],)).build_stage(rank, torch.device("cpu"))
    schedule = pipelining.ScheduleGPipe(stage, 2, F.mse_loss)
    if rank == 0:
        schedule.step(x)
    else:
        schedule.step(target=target)
    F.mse_loss(plain(x), target).backward()
    for name, weight in stage.submod.named_parameters():
        assert_same(weight.grad, plain.get_parameter(name).grad, f"gradient of {name}")


@isolated(gloo=4, own_processes="stages send to each other")
def test_stages_under_ddp():
    mesh = make_mesh(2, 2, names=("pp", "dp"))
    rank, replica = mesh.get_coordinate()
    for options in ({}, {"gradient_as_bucket_view": True}, {"find_unused_parameters": True}):
        plain = nn.Sequential(*(nn.Linear(4, 4) for _ in range(4)))
        split, stages = copy.deepcopy(plain), []
        for index in LOOPED[rank]:
            layer = nn.parallel.DistributedDataParallel(split[index], process_group=mesh.get_group("dp"), **options)
            stages.append(pipelining.PipelineStage(layer, index, 4, torch.device("cpu"), group=mesh.get_group("pp")))
        schedule = pipelining.ScheduleInterleavedZeroBubble(stages, 2, F.mse_loss)
        for _ in range(3):
            x, target = torch.randn(2, 4, 4), torch.randn(2, 4, 4)
            if rank == 0:
                schedule.step(x[replica])
            else:
                schedule.step(target=target[replica])
            F.mse_loss(plain(x), target).backward()
        for index in LOOPED[rank]:
            assert_same(split[index].weight.grad, plain[index].weight.grad, f"gradient in stage {index} with {options}")
