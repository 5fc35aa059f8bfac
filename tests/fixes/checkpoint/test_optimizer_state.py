"""Reading an optimizer's state changes nothing, and a job that resumes goes on as if it had not stopped."""

import copy
import functools
import itertools

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn, optim
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    get_state_dict,
    set_optimizer_state_dict,
    set_state_dict,
)
from torch.distributed.fsdp import fully_shard

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh, shared_folder


class OwnAdam(optim.Adam):
    def step(self, closure=None):
        return super().step(closure)


class CountsInItsGroup(optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr, "calls": 0})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            group["step"], group["calls"] = group.get("step", 0) + 1, group["calls"] + 1
            for param in group["params"]:
                total = self.state[param].setdefault("total", torch.zeros_like(param)).add_(param.grad)
                param -= group["lr"] * total / (group["step"] + group["calls"])


DECAYING = [optim.Adadelta, optim.Adafactor, optim.Adagrad, optim.Adam, optim.AdamW, optim.Adamax, optim.ASGD]
DECAYING += [optim.Muon, optim.NAdam, optim.RAdam, optim.RMSprop, optim.SGD, OwnAdam]
OPTIMIZERS = [
    *(functools.partial(kind, weight_decay=0.1) for kind in DECAYING),
    functools.partial(optim.Adam, amsgrad=True, foreach=True),
    functools.partial(optim.AdamW, fused=True),
    functools.partial(optim.SGD, momentum=0.9, weight_decay=0.1),
    functools.partial(optim.SGD, momentum=0.9, dampening=0.5),
    optim.Rprop,
    CountsInItsGroup,
]
# Beside each, whether it goes through the files of a distributed checkpoint.
WAYS = [
    ({}, True),
    ({}, False),
    ({"full_state_dict": True}, False),
    ({"full_state_dict": True, "cpu_offload": True, "broadcast_from_rank0": True}, False),
]


def three_layers(mesh=None):
    torch.manual_seed(1)
    model = nn.Sequential(*(nn.Linear(5, 5, bias=False) for _ in range(3)))
    if mesh:
        for layer in model:
            fully_shard(layer, mesh=mesh, reshard_after_forward=True)
    return model


def train(model, optimizer, layers=(0, 1, 2)):
    x = torch.arange(10.0).view(2, 5).sin()
    sum(model[index](x).square().sum() for index in layers).backward()
    optimizer.step()
    model.zero_grad()


def assert_same_weights(got, want, label):
    for ours, theirs in zip(got.parameters(), want.parameters(), strict=True):
        assert_same(ours, theirs, label)


@isolated()
def test_state_from_before_the_first_step_is_that_of_a_new_optimizer():
    for make in OPTIMIZERS:
        models = unread, read, loaded = [three_layers() for _ in range(3)]
        optimizers = [make(model.parameters(), lr=0.01) for model in models]
        set_optimizer_state_dict(loaded, optimizers[2], copy.deepcopy(get_optimizer_state_dict(read, optimizers[1])))
        for _, (model, optimizer) in itertools.product(range(2), zip(models, optimizers)):
            train(model, optimizer)
        for model in (read, loaded):
            torch.testing.assert_close(model.state_dict(), unread.state_dict(), rtol=0, atol=0, msg=str(make))


@isolated()
def test_the_state_has_the_keys_of_stock_and_can_be_loaded_in_place():
    for make in OPTIMIZERS:
        model = three_layers()
        with dtensor_fixes.disabled("optimizer-dummy-step"):
            stock = get_optimizer_state_dict(model, make(model.parameters(), lr=0.01))["state"]
        optimizer = make(model.parameters(), lr=0.01)
        state = get_optimizer_state_dict(model, optimizer)["state"]
        assert state.keys() == stock.keys()
        for fqn in stock:
            assert list(state[fqn]) == list(stock[fqn])
            for name, value in state[fqn].items():
                assert (value.shape, value.dtype) == (stock[fqn][name].shape, stock[fqn][name].dtype)
                assert value is optimizer.state[model.get_parameter(fqn)][name]


@isolated()
def test_only_a_hook_that_may_create_state_is_run():
    model, calls = three_layers(), []
    optimizer = optim.Adam(model.parameters())
    optimizer.register_step_post_hook(lambda *_: calls.append("after"))
    get_optimizer_state_dict(model, optimizer)
    assert calls == []

    optimizer = optim.Adam(model.parameters())
    optimizer.register_step_pre_hook(lambda *_: calls.append("before"))
    assert get_optimizer_state_dict(model, optimizer)["state"]["0.weight"]["step"] == 0
    assert calls == ["before"]


def resume(make_optimizers, before, mesh, options, through_files, folder):
    """`before(model, optimizer)` trains up to the stop. Afterwards every layer trains."""
    plain, stopped, resumed = three_layers(), three_layers(mesh), three_layers(mesh)
    plain_optimizers, stopped_optimizers = make_optimizers(plain, 0.01), make_optimizers(stopped, 0.01)
    for model, optimizers in ((plain, plain_optimizers), (stopped, stopped_optimizers)):
        for optimizer in optimizers:
            before(model, optimizer)
    for ours, theirs in zip(resumed.parameters(), stopped.parameters()):
        ours.requires_grad_(theirs.requires_grad)

    resumed_optimizers = make_optimizers(resumed, 0.5)
    state = get_state_dict(stopped, stopped_optimizers, options=options)
    if through_files:
        dcp.save({"model": state[0], "optimizer": state[1]}, checkpoint_id=folder)
        state = get_state_dict(resumed, resumed_optimizers, options=options)
        dcp.load({"model": state[0], "optimizer": state[1]}, checkpoint_id=folder)
    set_state_dict(resumed, resumed_optimizers, model_state_dict=state[0], optim_state_dict=state[1], options=options)

    for model, optimizers in ((plain, plain_optimizers), (resumed, resumed_optimizers)):
        for optimizer in optimizers:
            train(model.requires_grad_(), optimizer)
    assert_same_weights(resumed, plain, f"weights after resuming with {options}")
    return resumed_optimizers


def resume_in_every_way(make_optimizers, before, mesh, ways=WAYS):
    for (options, through_files), is_flat in itertools.product(ways, (False, True)):
        options = StateDictOptions(flatten_optimizer_state_dict=is_flat, **options)
        resume(make_optimizers, before, mesh, options, through_files, shared_folder() / "checkpoint")


def one(kind, **options):
    return lambda model, lr: [kind(model.parameters(), lr=lr, **options)]


@isolated(gloo=2, own_processes="FSDP's backward hooks need the rank's process group")
def test_resuming():
    def freeze_a_layer(model, optimizer):
        train(model, optimizer)
        model[1].requires_grad_(False)

    def with_empty_groups(model, lr):
        return [optim.Adam([{"params": []}, {"params": model.parameters()}, {"params": []}], lr=lr)]

    def two_with_empty_groups(model, lr):
        parts = model[:1], model[1:]
        return [optim.Adam([{"params": []}, {"params": part.parameters()}], lr=lr) for part in parts]

    mesh = make_mesh(2)
    # The state dict that a checkpoint is read into has no place for the state of a frozen parameter.
    resume_in_every_way(one(optim.Adam), freeze_a_layer, mesh, WAYS[1:])
    resume_in_every_way(one(optim.Adafactor), freeze_a_layer, mesh, WAYS[2:])
    resume_in_every_way(one(optim.AdamW), functools.partial(train, layers=[0]), mesh)
    resume_in_every_way(one(optim.SGD), train, mesh)
    resume_in_every_way(one(optim.SGD, momentum=0.9, dampening=0.5), train, mesh, WAYS[:1])
    resume_in_every_way(one(optim.SGD, momentum=0.9, dampening=0.5), lambda *_: None, mesh, WAYS[:1])
    resume_in_every_way(with_empty_groups, train, mesh)
    resume_in_every_way(two_with_empty_groups, train, mesh, WAYS[1:])
    for optimizer in resume(two_with_empty_groups, train, mesh, None, False, None):
        assert [group["lr"] for group in optimizer.param_groups] == [0.01, 0.01]


@isolated(gloo=2)
def test_every_rank_gets_the_settings_that_a_scheduler_has_added():
    model = three_layers()
    options = StateDictOptions(full_state_dict=True, cpu_offload=True, broadcast_from_rank0=True)
    optimizer, resumed = optim.Adam(model.parameters(), lr=0.25), optim.Adam(model.parameters())
    optim.lr_scheduler.LinearLR(optimizer)
    saved = get_optimizer_state_dict(model, optimizer, options=options)
    set_state_dict(model, resumed, model_state_dict={}, optim_state_dict=saved, options=options)
    assert resumed.param_groups[0]["initial_lr"] == 0.25
    dist.barrier()


@isolated()
def test_a_checkpoint_without_the_state_of_an_unused_layer_still_loads():
    model = three_layers()
    optimizer = optim.Adam(model.parameters())
    train(model, optimizer, layers=[0])
    with dtensor_fixes.disabled("unused-parameter-state"):
        dcp.save(get_optimizer_state_dict(model, optimizer), checkpoint_id=shared_folder(), no_dist=True)
    train(model, optimizer, layers=[0])
    state = get_optimizer_state_dict(model, optimizer)
    assert len(optimizer.state) == 1
    dcp.load(state, checkpoint_id=shared_folder(), no_dist=True)
    assert [entry["step"] for entry in state["state"].values()] == [1, 0, 0]


@pytest.mark.parametrize("is_flat", [False, True])
@isolated()
def test_missing_state_is_named_or_skipped(is_flat):
    model = three_layers()
    optimizer = optim.Adam(model[2].parameters(), lr=0.25)
    train(model, optimizer)
    saved = get_optimizer_state_dict(model, optimizer, options=StateDictOptions(flatten_optimizer_state_dict=is_flat))
    grown = optim.Adam([{"params": model[0].parameters()}, {"params": model[1:].parameters()}], lr=0.5)
    with pytest.raises(RuntimeError, match=r"Missing optimizer state for parameter '0\.weight'"):
        set_optimizer_state_dict(model, grown, saved)
    set_optimizer_state_dict(model, grown, saved, options=StateDictOptions(strict=False))
    assert [group["lr"] for group in grown.param_groups] == [0.5, 0.25]
    train(model, grown)
    assert [grown.state[layer.weight]["step"] for layer in model] == [1, 1, 2]


@isolated(gloo=2)
def test_no_initial_state_stands_in_for_what_another_rank_or_optimizer_has():
    model = torch.nn.Linear(4, 4)
    first, second = (torch.optim.Adam(model.parameters()) for _ in range(2))
    own = "weight" if torch.distributed.get_rank() == 0 else "bias"
    getattr(model, own).sum().backward()
    first.step()
    second.state[model.bias if own == "weight" else model.weight]["step"] = torch.ones(())
    assert list(get_optimizer_state_dict(model, first)["state"]) == [own]
    assert get_optimizer_state_dict(model, [first, second])["state"][own]["exp_avg"].all()


@pytest.mark.parametrize("is_full, rates", [(False, [0.25, 0.25, 0.25]), (True, [0.5, 0.5, 0.25])])
@isolated()
def test_the_parts_of_a_split_group_get_the_saved_settings_unless_stock_keeps_theirs(is_full, rates):
    model, options = three_layers(), StateDictOptions(full_state_dict=is_full)
    saved = get_optimizer_state_dict(model, optim.Adam(model.parameters(), lr=torch.tensor(0.25)), options=options)
    split = optim.Adam([{"params": layer.parameters(), "lr": torch.tensor(0.5)} for layer in model])
    set_optimizer_state_dict(model, split, saved, options=options)
    assert [group["lr"] for group in split.param_groups] == rates
    assert len({id(group["lr"]) for group in split.param_groups}) == 3
