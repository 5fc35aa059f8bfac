import copy

import torch
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import distribute_module
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, SequenceParallel, parallelize_module

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.fixes.fsdp.models import HALF, assert_same_gradients, exact_linear
from tests.releases import TORCH


@isolated(fake=2)
def test_every_style_keeps_what_is_frozen_and_what_is_not():
    mesh = make_mesh(2)
    for frozen in ("weight", "bias"):
        for style, module in [
            (ColwiseParallel(), nn.Linear(4, 4)),
            (RowwiseParallel(), nn.Linear(4, 4)),
            (ColwiseParallel(), nn.Embedding(4, 4)),
            (RowwiseParallel(), nn.Embedding(4, 4)),
            (SequenceParallel(), nn.LayerNorm(4)),
            (None, nn.Linear(4, 4)),
        ]:
            for name, parameter in module.named_parameters():
                parameter.requires_grad_(name != frozen)
            module = parallelize_module(module, mesh, style) if style else distribute_module(module, mesh)
            for name, parameter in module.named_parameters():
                assert parameter.requires_grad == (name != frozen), (style, module, name)


@isolated(gloo=4)
def test_integer_parameters_keep_their_values_in_both_passes():
    class Quantized(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = exact_linear(4, 4)
            self.order = nn.Parameter(torch.tensor([3, 0, 2, 1]), requires_grad=False)
            self.mask = nn.Parameter(torch.tensor([True, False, True, True]), requires_grad=False)

        def forward(self, x):
            return self.linear(x)[:, self.order].masked_fill(self.mask, 0).sum()

    mesh, plain = make_mesh(4), Quantized()
    plain(torch.ones(3, 4)).backward()
    for reshard_after_forward in (True, 2):
        sharded = copy.deepcopy(plain)
        sharded.zero_grad()
        fully_shard(sharded, mesh=mesh, mp_policy=HALF, reshard_after_forward=reshard_after_forward)
        sharded(torch.ones(3, 4)).backward()
        assert_same_gradients(sharded, plain)


@isolated(gloo=2)
def test_shared_weights_run_wherever_they_stay_equal():
    mesh, tokens = make_mesh(2), torch.arange(3)
    plain = nn.Sequential(nn.Embedding(6, 4), nn.Linear(4, 6, bias=False))
    plain[1].weight = plain[0].weight
    together, apart = copy.deepcopy(plain), copy.deepcopy(plain)
    fully_shard([together[0], together[1]], mesh=mesh)
    fully_shard(together, mesh=mesh)
    for model in (plain, together):
        model(tokens).square().sum().backward()
    assert_same_gradients(together, plain)

    if TORCH >= (2, 12):
        return  # Stock refuses every use of the rest.
    tied_again = copy.deepcopy(apart)
    for model in (apart, tied_again):
        fully_shard(model[0], mesh=mesh)
        fully_shard(model, mesh=mesh, reshard_after_forward=True)
    with torch.no_grad():
        assert_same(apart(tokens), plain(tokens))
    assert_same(apart.requires_grad_(False)(tokens), plain(tokens).detach())
    tied_again[1].weight = tied_again[0].weight
    tied_again(tokens).square().sum().backward()
    assert_same_gradients(tied_again, plain)
