"""Keys do not depend on a model's wrappers, old ones still load, and missing ones are reported on every rank."""

import copy
import itertools

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    get_state_dict,
    set_model_state_dict,
    set_state_dict,
)
from torch.distributed.fsdp import fully_shard

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh, shared_folder

FULL = {"full_state_dict": True}
BROADCAST = {"full_state_dict": True, "broadcast_from_rank0": True}


def compile_lazily(module):
    return torch.compile(module, backend="eager")


def wrapped(layer):
    return checkpoint_wrapper(compile_lazily(layer))


def job(wrap, lr):
    model = nn.Sequential(wrap(nn.Linear(4, 4)), nn.Linear(4, 4))
    fully_shard(model, mesh=make_mesh(2))
    return model, torch.optim.Adam(model.parameters(), lr=lr)


@isolated()
def test_keys_under_any_order_of_wrappers():
    want = sorted(nn.Sequential(nn.Linear(4, 4)).state_dict())
    for inner, middle, outer in itertools.product([compile_lazily, checkpoint_wrapper], repeat=3):
        if inner is middle is compile_lazily:
            continue  # torch.compile of a compiled module gives a function
        model = outer(nn.Sequential(middle(inner(nn.Linear(4, 4)))))
        assert sorted(get_model_state_dict(model)) == want
        weights = {"0.weight": torch.randn(4, 4), "0.bias": torch.randn(4)}
        set_model_state_dict(model, dict(weights))
        torch.testing.assert_close(get_model_state_dict(model), weights)


@isolated(gloo=2)
def test_old_and_new_keys_load():
    ways = [({}, True), ({}, False), (FULL, False), (BROADCAST, False)]
    for (options, through_files), is_flat, is_old in itertools.product(ways, (False, True), (False, True)):
        options = StateDictOptions(flatten_optimizer_state_dict=is_flat, **options)
        model, optimizer = job(wrapped, lr=0.25)
        for weight in model.parameters():
            weight.grad = weight.detach().clone()
        optimizer.step()
        state = get_state_dict(model, optimizer, options=options)
        if is_old:
            with dtensor_fixes.disabled("compiled-keys"):
                state = get_state_dict(model, optimizer, options=options)
        assert ("0._orig_mod.weight" in state[0]) == is_old

        resumed, resumed_optimizer = job(wrapped, lr=0.5)
        if through_files:
            dcp.save({"model": state[0], "optimizer": state[1]}, checkpoint_id=shared_folder() / "checkpoint")
            state = get_state_dict(resumed, resumed_optimizer, options=options)
            dcp.load({"model": state[0], "optimizer": state[1]}, checkpoint_id=shared_folder() / "checkpoint")
        set_state_dict(
            resumed, resumed_optimizer, model_state_dict=state[0], optim_state_dict=state[1], options=options
        )
        assert resumed_optimizer.param_groups[0]["lr"] == 0.25
        for got, want in zip(resumed.parameters(), model.parameters()):
            assert_same(got, want.full_tensor(), "weight")
            assert_same(resumed_optimizer.state[got]["exp_avg"], optimizer.state[want]["exp_avg"].full_tensor())


@isolated()
def test_a_key_that_two_saved_ones_could_stand_for_stays_missing():
    saved = {"_orig_mod.a.weight": torch.ones(2), "a._orig_mod.weight": torch.zeros(2)}
    dcp.save(saved, checkpoint_id=shared_folder(), no_dist=True)
    with pytest.raises(dcp.CheckpointException, match=r"Missing key in checkpoint state_dict: a\.weight"):
        dcp.load({"a.weight": torch.empty(2)}, checkpoint_id=shared_folder(), no_dist=True)


@isolated(gloo=2)
def test_every_rank_reports_a_missing_key():
    given = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)).state_dict()
    del given["0.bias"]
    for wrap, options in itertools.product([lambda layer: layer, compile_lazily], [FULL, BROADCAST]):
        model, _ = job(wrap, lr=0.5)
        weights = given if options is FULL or dist.get_rank() == 0 else {}
        result = set_model_state_dict(model, dict(weights), options=StateDictOptions(strict=False, **options))
        assert [key.replace("_orig_mod.", "") for key in result.missing_keys] == ["0.bias"]
        assert_same(model[0].weight, given["0.weight"], "weight")
        with pytest.raises(RuntimeError, match=r"Missing key.*bias"):
            set_model_state_dict(model, dict(weights), options=StateDictOptions(**options))


@isolated()
def test_a_strict_load_still_takes_one_name_of_a_tied_weight_and_no_frozen_ones():
    model = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(3)))
    model[1].weight = model[0].weight
    model[2].requires_grad_(False)
    weights = {"0.weight": torch.ones(4, 4)}
    set_model_state_dict(model, copy.copy(weights), options=StateDictOptions(ignore_frozen_params=True, **FULL))
    assert_same(model[1].weight, weights["0.weight"], "tied weight")
    with pytest.raises(RuntimeError, match=r'Missing key\(s\) in state_dict: "2\.weight"'):
        set_model_state_dict(model, copy.copy(weights), options=StateDictOptions(**FULL))


@isolated()
def test_load_state_dict_takes_the_new_keys():
    saved, loaded = (
        torch.nn.Sequential(checkpoint_wrapper(torch.compile(torch.nn.Linear(2, 2), backend="eager"))) for _ in range(2)
    )
    loaded.load_state_dict(get_model_state_dict(saved))
    assert torch.equal(loaded[0].weight, saved[0].weight)
