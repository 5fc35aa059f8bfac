"""A full optimizer state dict loads on every rank, or raises on every rank."""

import itertools

import pytest
import torch
import torch.distributed as dist
from torch import nn, optim
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from torch.distributed.fsdp import fully_shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh

FULL = StateDictOptions(full_state_dict=True)
BROADCAST = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)


def two_layers():
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(5, 5, bias=False), nn.Linear(5, 1, bias=False))


def on_rank_0(state_dict):
    return state_dict if dist.get_rank() == 0 else {}


def assert_ranks_are_in_step():
    count = torch.ones(())
    dist.all_reduce(count)
    assert count == dist.get_world_size()


@isolated(gloo=2)
def test_momentum_is_loaded_into_plain_sgd():
    plain = two_layers()
    trained = optim.SGD(plain.parameters(), lr=0.25, momentum=0.9)
    plain(torch.ones(2, 5)).sum().backward()
    trained.step()
    flattened = StateDictOptions(flatten_optimizer_state_dict=True)
    forms = {
        "named": get_optimizer_state_dict(plain, trained),
        "flattened": get_optimizer_state_dict(plain, trained, options=flattened),
        "numbered": trained.state_dict(),
    }
    for (form, saved), options in itertools.product(forms.items(), (FULL, BROADCAST)):
        model = fully_shard(two_layers(), mesh=make_mesh(2))
        resumed = optim.SGD(model.parameters())
        set_optimizer_state_dict(model, resumed, saved if options is FULL else on_rank_0(saved), options=options)
        assert (resumed.param_groups[0]["lr"], resumed.param_groups[0]["momentum"]) == (0.25, 0.9)
        for ours, theirs in zip(model.parameters(), plain.parameters()):
            momentum = resumed.state[ours]["momentum_buffer"]
            assert momentum.placements == ours.placements
            assert_same(momentum, trained.state[theirs]["momentum_buffer"], f"{form} momentum")


@isolated(gloo=2)
def test_plain_sgd_refuses_the_settings_of_other_groups():
    model = two_layers()
    saved = get_optimizer_state_dict(model, optim.SGD(model[1].parameters(), lr=0.5), options=FULL)
    for params in ([{"params": layer.parameters()} for layer in model], model.parameters()):
        grown = optim.SGD(params, lr=0.25)
        for state_dict, options in ((saved, FULL), (on_rank_0(saved), BROADCAST)):
            with pytest.raises(ValueError, match="parameter group"):
                set_optimizer_state_dict(model, grown, state_dict, options=options)
            assert {group["lr"] for group in grown.param_groups} == {0.25}
            assert_ranks_are_in_step()


@isolated()
def test_plain_sgd_refuses_the_empty_state_dict_that_offloading_gives_most_ranks():
    model, options = two_layers(), StateDictOptions(full_state_dict=True, cpu_offload=True)
    with pytest.raises(RuntimeError, match="stateless-full-state: This rank has no optimizer state dict"):
        set_optimizer_state_dict(model, optim.SGD(model.parameters()), {}, options=options)


@pytest.mark.parametrize("first", [optim.SGD, optim.Adam])
@isolated(gloo=2)
def test_missing_state_is_raised_on_every_rank(first):
    model = fully_shard(two_layers(), mesh=make_mesh(2))
    saved = get_optimizer_state_dict(model, optim.Adam(model[1].parameters(), lr=0.5), options=FULL)
    for state_dict in (on_rank_0(saved), saved):
        optimizers = [first(model[0].parameters(), lr=0.25), optim.Adam(model[1].parameters(), lr=0.25)]
        with pytest.raises(RuntimeError, match=r"Missing optimizer state for parameter '0\.weight'"):
            set_optimizer_state_dict(model, optimizers, state_dict, options=BROADCAST)
        assert [optimizer.param_groups[0]["lr"] for optimizer in optimizers] == [0.25, 0.25]
        assert_ranks_are_in_step()
