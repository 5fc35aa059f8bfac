"""A full optimizer state dict reaches every rank, and one that does not fit leaves no rank waiting."""

import contextlib
import copy
import itertools

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn, optim
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from torch.distributed.fsdp import fully_shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh, shared_folder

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


@isolated(gloo=2)
def test_plain_sgd_gets_the_settings_that_were_saved_for_its_parameters():
    model = two_layers()
    groups = [{"params": model[0].parameters(), "lr": 0.5}, {"params": model[1].parameters(), "lr": 0.25}]
    saved = on_rank_0(get_optimizer_state_dict(model, optim.SGD(groups), options=FULL))
    reordered = optim.SGD([{"params": model[1].parameters()}, {"params": model[0].parameters()}])
    one_per_layer = [optim.SGD(layer.parameters()) for layer in model]
    set_optimizer_state_dict(model, [reordered, *one_per_layer], saved, options=BROADCAST)
    assert [group["lr"] for group in reordered.param_groups] == [0.25, 0.5]
    assert [optimizer.param_groups[0]["lr"] for optimizer in one_per_layer] == [0.5, 0.25]


@pytest.mark.parametrize("flatten", [False, True])
@isolated(gloo=2)
def test_an_error_at_or_after_plain_sgd_is_raised_on_every_rank(flatten):
    def sgd_and_adam():
        return [optim.SGD(model[0].parameters()), optim.Adam(model[1].parameters())]

    model = fully_shard(two_layers(), mesh=make_mesh(2))
    options = StateDictOptions(full_state_dict=True, flatten_optimizer_state_dict=flatten)
    for only_one in sgd_and_adam() if flatten else sgd_and_adam()[1:]:
        saved = get_optimizer_state_dict(model, only_one, options=options)
        for state_dict in (on_rank_0(saved), saved):
            with pytest.raises(RuntimeError, match="Missing optimizer"):
                set_optimizer_state_dict(model, sgd_and_adam(), state_dict, options=BROADCAST)
            assert_ranks_are_in_step()


@isolated(gloo=2)
def test_rank_0_alone_can_try_another_state_dict_as_on_stock():
    model = two_layers()
    unfit = get_optimizer_state_dict(model, optim.Adam(model[0].parameters()), options=FULL)
    fitting = get_optimizer_state_dict(model, optim.Adam(model.parameters(), lr=0.5), options=FULL)
    resumed = optim.Adam(model.parameters())
    if dist.get_rank() == 0:
        with pytest.raises(RuntimeError, match="Missing optimizer state"):
            set_optimizer_state_dict(model, resumed, unfit, options=BROADCAST)
    set_optimizer_state_dict(model, resumed, on_rank_0(fitting), options=BROADCAST)
    assert resumed.param_groups[0]["lr"] == 0.5


@isolated(gloo=2)
def test_numbered_state_replaces_that_of_an_optimizer_that_has_trained():
    plain = two_layers()
    trained = optim.Adam(plain.parameters())
    plain[0](torch.ones(2, 5)).sum().backward()
    trained.step()
    for options in (FULL, BROADCAST):
        saved = copy.deepcopy(trained.state_dict())  # Loading does not copy the step counts.
        model = fully_shard(two_layers(), mesh=make_mesh(2))
        resumed = optim.Adam(model.parameters())
        model(torch.randn(2, 5)).sum().backward()
        resumed.step()
        set_optimizer_state_dict(model, resumed, saved if options is FULL else on_rank_0(saved), options=options)
        assert_same(resumed.state[model[0].weight]["exp_avg"], trained.state[plain[0].weight]["exp_avg"])
        assert not resumed.state[model[1].weight]
        resumed.step()
        assert [resumed.state[layer.weight]["step"] for layer in model] == [2, 1]
        saved_again = get_optimizer_state_dict(model, resumed)["state"]
        assert {name: state["step"] for name, state in saved_again.items()} == {"0.weight": 2, "1.weight": 1}
        assert saved_again["1.weight"]["exp_avg"] is resumed.state[model[1].weight]["exp_avg"]


@isolated()
def test_numbered_state_from_before_the_first_step_resets_the_optimizer():
    model = two_layers()
    optimizer = optim.Adam(model.parameters())
    assert not optimizer.state[model[0].weight]  # Looking leaves an empty entry.
    at_the_start = copy.deepcopy(optimizer.state_dict())
    model(torch.ones(2, 5)).sum().backward()
    optimizer.step()
    set_optimizer_state_dict(model, optimizer, at_the_start, options=FULL)
    assert not optimizer.state


@isolated()
def test_numbered_state_is_refused_for_other_groups():
    model = two_layers()
    trained = optim.Adam(model[1].parameters())
    model(torch.ones(2, 5)).sum().backward()
    trained.step()
    for optimizers in (
        optim.Adam(model.parameters()),
        optim.SGD([{"params": layer.parameters()} for layer in model]),
        [optim.Adam(layer.parameters()) for layer in model],
    ):
        with pytest.raises(ValueError, match=r"numbered-full-state: .* the same sizes, \[1\]"):
            set_optimizer_state_dict(model, optimizers, trained.state_dict(), options=FULL)


@isolated(gloo=2)
def test_plain_sgd_refuses_the_settings_of_another_stage():
    model = two_layers()
    groups = [{"params": layer.parameters()} for layer in model]
    saved = get_optimizer_state_dict(model, optim.SGD(groups, lr=0.5), options=FULL)
    stage = optim.SGD(model[dist.get_rank()].parameters(), lr=0.25)
    with pytest.raises(ValueError, match=r"has '0\.weight'") if dist.get_rank() else contextlib.nullcontext():
        set_optimizer_state_dict(model, stage, on_rank_0(saved), options=BROADCAST)
    assert stage.param_groups[0]["lr"] == [0.5, 0.25][dist.get_rank()]


@isolated()
def test_plain_sgd_resumes_from_a_converted_checkpoint():
    model, folder = two_layers(), shared_folder()
    saved = get_optimizer_state_dict(model, optim.SGD(model.parameters(), lr=0.5))
    dcp.save(saved, checkpoint_id=folder / "checkpoint", no_dist=True)
    dcp_to_torch_save(folder / "checkpoint", folder / "converted.pt")
    for is_full, is_strict in itertools.product((False, True), repeat=2):
        resumed, options = optim.SGD(model.parameters()), StateDictOptions(full_state_dict=is_full, strict=is_strict)
        set_optimizer_state_dict(model, resumed, torch.load(folder / "converted.pt"), options=options)
        assert resumed.param_groups[0]["lr"] == 0.5
