"""Any two runs can be compared, and those that are both right agree."""

import contextlib
import shutil
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed import pipelining
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import MixedPrecisionPolicy
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

import dtensor_fixes
from dtensor_fixes.reproducers.harness import isolated, make_mesh
from tests.comparing.jobs import (
    Model,
    assert_agree,
    batch,
    compare,
    first_difference,
    loss_of,
    my_share,
    on_two_by_two,
    recorded,
    tied,
    train,
    with_fsdp,
    with_tp,
)

# One step of `record_small_model`, by torch 2.11.0.
OLD_RECORDING = Path(__file__).with_name("recorded_on_2_11")


def record_small_model(folder):
    with dtensor_fixes.record(folder, steps=1, same_init=True):
        train(Model(nn.Embedding(37, 8), nn.Linear(8, 37)))


@isolated()
def _record_on_one_device(folder):
    recorded(folder / "one", Model())
    recorded(folder / "one_tied", tied(Model()))
    recorded(folder / "one_same_init", Model(), same_init=True)
    recorded(folder / "one_autocast", Model(), autocast=True)
    record_small_model(folder / "small")
    model = Model()
    model[1] = torch.compile(checkpoint_wrapper(model[1]), backend="aot_eager")
    recorded(folder / "compiled", model)
    model = Model()
    model[1].compile(backend="eager", fullgraph=True)
    recorded(folder / "compiled_same_init", torch.compile(model, backend="eager"), same_init=True)


@isolated(gloo=4)
def _record_on_four_ranks(folder):
    model, share = on_two_by_two(Model())
    recorded(folder / "fsdp_tp", model, share=share)
    model, share = on_two_by_two(Model(), mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    recorded(folder / "fsdp_tp_bf16", model, share=share)
    hybrid = make_mesh(2, 2, names=("replicate", "shard"))
    recorded(folder / "hsdp", with_fsdp(Model(), hybrid), share=my_share())

    with torch.device("meta"):
        model, share = Model(), (dist.get_rank() // 2, 2)
    model, _ = on_two_by_two(model)
    recorded(folder / "fsdp_tp_same_init", model.to_empty(device="cpu"), share=share, same_init=True)


@isolated(gloo=2)
def _record_on_two_ranks(folder):
    mesh = make_mesh(2)
    recorded(folder / "ddp_tied", DistributedDataParallel(tied(Model())), share=my_share())
    model = DistributedDataParallel(Model())
    recorded(folder / "zero", model, [ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW)], share=my_share())
    model = with_tp(Model(), mesh)
    recorded(
        folder / "two_optimizers", model, [torch.optim.AdamW(part.parameters()) for part in (model[:2], model[2:])]
    )
    with dtensor_fixes.disabled():
        recorded(folder / "stock", with_fsdp(Model(), mesh), share=my_share())
    recorded(folder / "patched", with_fsdp(Model(), mesh), share=my_share())
    for name, context in (("stock_padding", dtensor_fixes.disabled()), ("patched_padding", contextlib.nullcontext())):
        with context:
            model = with_fsdp(Model(), mesh)
            model[0].weight.detach()[0].zero_()  # Stock writes to a gathered copy of the row.
            recorded(folder / name, model, steps=range(1), share=my_share())
    _record_pipeline(folder / "pipeline")
    _record_resumed(folder, mesh)


def _record_pipeline(folder):
    model, rank = Model(), dist.get_rank()
    part = nn.Sequential(*list(model)[2 * rank : 2 * rank + 2])  # It numbers its layers from 0 on both ranks.
    stage = pipelining.PipelineStage(part, rank, 2, torch.device("cpu"))
    stage._get_init_p2p_neighbors_ops = list  # It warms up NCCL, with messages that gloo refuses on 2.9.
    schedule, optimizer = pipelining.ScheduleGPipe(stage, 2, loss_of), torch.optim.AdamW(part.parameters())
    with dtensor_fixes.record(folder, same_init=True):
        for step in range(3):
            schedule.step(batch(step)) if rank == 0 else schedule.step(target=batch(step))
            optimizer.step()
            optimizer.zero_grad()


def _record_resumed(folder, mesh):
    def build():
        model = with_fsdp(Model(), mesh)
        return model, torch.optim.AdamW(model.parameters())

    model, optimizer = build()
    with dtensor_fixes.record(folder / "unbroken", steps=4):
        train(model, [optimizer], range(2), my_share())
        dcp.save(dict(zip("mo", get_state_dict(model, optimizer))), checkpoint_id=folder / "checkpoint")
        train(model, [optimizer], range(2, 4), my_share())
    for name in ("resumed", "resumed_without_moments"):
        with dtensor_fixes.record(folder / name):
            model, optimizer = build()
            state = dict(zip("mo", get_state_dict(model, optimizer)))  # This makes a step, to create the state.
            dcp.load(state, checkpoint_id=folder / "checkpoint")
            set_state_dict(model, optimizer, model_state_dict=state["m"], optim_state_dict=state["o"])
            if name == "resumed_without_moments":
                optimizer.state.clear()
            train(model, [optimizer], range(2, 4), my_share())


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    _record_on_one_device(folder)
    _record_on_two_ranks(folder)
    _record_on_four_ranks(folder)
    return folder


@pytest.mark.parametrize(
    "first, second",
    [
        ("one", "fsdp_tp"),
        ("one", "fsdp_tp_bf16"),
        ("one_autocast", "fsdp_tp"),
        ("one_autocast", "fsdp_tp_bf16"),
        ("one_same_init", "fsdp_tp_same_init"),
        ("one_same_init", "pipeline"),
        ("one", "zero"),
        ("one", "two_optimizers"),
        ("fsdp_tp", "hsdp"),
        ("one", "compiled"),
        ("one_same_init", "compiled_same_init"),
        ("stock", "patched"),
    ],
)
def test_right_runs_agree(runs, first, second):
    assert_agree(runs / first, runs / second)


def test_stock_against_patched_shows_a_lost_write(runs):
    assert first_difference(runs / "patched_padding", runs / "stock_padding") == (1, "initial", "0.weight")


def test_a_tied_weight_counts_once_and_a_broken_tie_shows(runs):
    assert_agree(runs / "one_tied", runs / "ddp_tied", parameters=14)
    assert first_difference(runs / "one_tied", runs / "patched") == (1, "initial", "3.weight")


def test_the_tolerance_follows_the_precision_that_was_computed_in(runs):
    tolerances = [
        compare(runs / "one", runs / name)[1]["tolerance"] for name in ("fsdp_tp", "fsdp_tp_bf16", "one_autocast")
    ]
    assert tolerances == [1e-3, 0.12, 0.12]


def test_this_release_agrees_with_a_recording_by_torch_2_11(runs):
    status, report = compare(OLD_RECORDING, runs / "small")
    assert (status, report["parameters"]) == (0, 3)


def test_a_resumed_run_is_compared_from_the_step_at_which_it_begins(runs):
    status, report = compare(runs / "unbroken", runs / "resumed")
    assert (status, report["steps"], [entry["step"] for entry in report["not_compared"]]) == (0, [3, 4], [1, 2])
    assert first_difference(runs / "resumed_without_moments", runs / "unbroken")[:2] == (3, "update")


def test_without_one_ranks_shards_nothing_counts_as_agreeing(runs, tmp_path):
    shutil.copytree(runs / "fsdp_tp", tmp_path / "part")
    (tmp_path / "part/rank3.sketches").unlink()
    status, report = compare(runs / "one", tmp_path / "part")
    assert (status, report["agree"], report["differences"]) == (2, False, [])
    file, *names = report["not_compared"]
    assert "no file of rank 3" in file["reason"] and "1.up.weight" in [entry["name"] for entry in names]
