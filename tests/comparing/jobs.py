"""A small model, ways to train it, and `compare` in this process."""

import contextlib
import io
import json

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import dtensor_fixes
from dtensor_fixes import cli
from dtensor_fixes.reproducers.harness import make_mesh

VOCABULARY, WIDTH, BATCH = 37, 16, 16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 24), nn.Linear(24, WIDTH)

    def forward(self, x):
        return x + self.down(F.gelu(self.up(self.norm(x))))


class Model(nn.Sequential):
    """Its layers are 0 for the embedding, 1 and 2 for the blocks, and 3 for the head."""

    def __init__(self, *layers):
        torch.manual_seed(0)
        super().__init__(*(layers or [nn.Embedding(VOCABULARY, WIDTH), Block(), Block(), nn.Linear(WIDTH, VOCABULARY)]))


def tied(model):
    model[3].weight = model[0].weight
    return model


def batch(step):
    """The same on every release."""
    return (torch.arange(BATCH * 6).view(BATCH, 6) ** 2 * (step + 3) // 7) % VOCABULARY


def loss_of(logits, tokens):
    return F.cross_entropy(logits.flatten(0, 1).float(), tokens.roll(1, 1).flatten())


def train(model, optimizers=None, steps=range(3), share=(0, 1), scale=1, autocast=False, before_step=lambda: None):
    optimizers = optimizers or [torch.optim.AdamW(model.parameters())]
    for step in steps:
        tokens = batch(step).chunk(share[1])[share[0]]
        with torch.autocast("cpu", enabled=autocast):
            loss = loss_of(model(tokens), tokens)
        (scale * loss).backward()
        before_step()
        for optimizer in optimizers:
            optimizer.step()
        model.zero_grad()


def recorded(folder, model, optimizers=None, same_init=False, **options):
    with dtensor_fixes.record(folder, same_init=same_init):
        train(model, optimizers, **options)


def my_share():
    return dist.get_rank(), dist.get_world_size()


def with_tp(model, mesh):
    return parallelize_module(model, mesh, {"[12].up": ColwiseParallel(), "[12].down": RowwiseParallel()})


def with_fsdp(model, mesh, **options):
    for module in (model[1], model[2], model):
        fully_shard(module, mesh=mesh, **options)
    return model


def on_two_by_two(model, **options):
    """The model under FSDP and TP, and this rank's share of the batch."""
    mesh = make_mesh(2, 2, names=("dp", "tp"))
    return with_fsdp(with_tp(model, mesh["tp"]), mesh["dp"], **options), (mesh.get_local_rank("dp"), 2)


def compare_text(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = cli.main(["compare", *map(str, arguments)])
    return status, output.getvalue()


def compare(*arguments):
    status, text = compare_text(*arguments, "--json")
    return status, json.loads(text)


def assert_agree(first, second, parameters=15):
    status, report = compare(first, second)
    assert (status, report["not_compared"]) == (0, []), compare_text(first, second)[1]
    assert (report["steps"], report["parameters"]) == ([1, 2, 3], parameters)


def first_difference(first, second, *options):
    status, report = compare(first, second, *options)
    assert status == 3, report
    return tuple(report["differences"][0][key] for key in ("step", "kind", "name"))
