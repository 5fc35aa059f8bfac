"""Planted mistakes, what the table says about them, and bad input."""

import shutil

import pytest
import torch
import torch.distributed as dist
from expecttest import assert_expected_inline
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import dtensor_fixes
from dtensor_fixes.comparing.folder import END
from dtensor_fixes.reproducers.harness import isolated, make_mesh
from tests.comparing.jobs import (
    VOCABULARY,
    Model,
    assert_agree,
    compare,
    compare_text,
    first_difference,
    my_share,
    recorded,
    train,
    with_fsdp,
)
from tests.programs import REPOSITORY, run, run_command


def with_cancelling_gradients():
    """The biases of the keys, and those before a batch norm, have gradients that are zero but for rounding."""
    torch.manual_seed(0)
    attention = nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True)
    return Model(nn.Embedding(VOCABULARY, 16), attention, nn.Conv1d(6, 6, 1), nn.BatchNorm1d(6), nn.Linear(16, 37))


def changed(change):
    model = Model()
    with torch.no_grad():
        change(model)
    return model


def clipped(model):
    return {"model": model, "before_step": lambda: nn.utils.clip_grad_norm_(model.parameters(), 0.01)}


def with_adamw(parameters_of=nn.Module.parameters, **settings):
    model = Model()
    return {"model": model, "optimizers": [torch.optim.AdamW(parameters_of(model), **settings)]}


def hook_on_gradient(function):
    return changed(lambda model: model[1].up.weight.register_hook(function))


def misorder_gradient_of_input(module, args):
    args[0].register_hook(lambda grad: grad.flip(0))


def swap_rows(model):
    model[0].weight[[3, 30]] = model[0].weight[[30, 3]]


def shrinking_between_steps():
    model, factors = Model(), iter([1, 0.5, 0.5])

    def shrink(module, args):
        model[3].bias.data *= next(factors)

    model.register_forward_pre_hook(shrink)
    return model


@isolated()
def _record_on_one_device(folder):
    for suffix, autocast in (("", False), ("_bf16", True)):
        jobs = {
            "one": {"model": Model()},
            "clipped": clipped(Model()),
            "cancelling": {"model": with_cancelling_gradients()},
            "loss_scale": {"model": Model(), "scale": 2},
            "other_data": {"model": Model(), "steps": range(1, 4)},
            "swapped_rows": {"model": changed(swap_rows)},
            "frozen": {"model": changed(lambda model: model[0].requires_grad_(False))},
            "zero_gradient": {"model": hook_on_gradient(torch.zeros_like)},
            "nan": {"model": hook_on_gradient(lambda grad: grad / 0)},
            "clipped_wrong": clipped(hook_on_gradient(lambda grad: 50 * grad)),
            "backward": {
                "model": changed(lambda model: model[2].register_forward_pre_hook(misorder_gradient_of_input))
            },
            "learning_rate": with_adamw(lr=2e-3),
            "weight_decay": with_adamw(weight_decay=0.1),
            "left_out": with_adamw(lambda model: list(model.parameters())[1:]),
            "between_steps": {"model": shrinking_between_steps()},
        }
        for name, options in jobs.items():
            recorded(folder / (name + suffix), autocast=autocast, **options)
    recorded(folder / "cancelling_float64", with_cancelling_gradients().double())
    recorded(folder / "other_names", Model().append(nn.LayerNorm(VOCABULARY)))
    recorded(folder / "ends_early", Model(), steps=range(2))
    with dtensor_fixes.record(folder / "one_step", steps=1):
        train(Model())
    with dtensor_fixes.record(folder / "no_step"):
        Model()


@isolated(gloo=2)
def _record_on_two_ranks(folder):
    mesh = make_mesh(2)
    for suffix, autocast in (("", False), ("_bf16", True)):
        options = {"share": my_share(), "autocast": autocast}
        recorded(folder / f"fsdp{suffix}", with_fsdp(Model(), mesh), **options)
        model = Model()
        for layer in list(model)[1:]:
            fully_shard(layer, mesh=mesh)
        recorded(folder / f"no_all_reduce{suffix}", model, **options)
        model = DistributedDataParallel(Model())
        model.module[2].norm.weight.data += dist.get_rank() / 100
        recorded(folder / f"unsynced{suffix}", model, **options)
        model = DistributedDataParallel(Model())
        optimizer = torch.optim.AdamW(model.parameters(), 1e-3 * (1 + dist.get_rank()))
        recorded(folder / f"own_learning_rates{suffix}", model, [optimizer], **options)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    _record_on_one_device(folder)
    _record_on_two_ranks(folder)
    return folder


@pytest.fixture
def runs(recordings, monkeypatch):
    monkeypatch.chdir(recordings)


@pytest.mark.parametrize("suffix", ["", "_bf16"])
@pytest.mark.parametrize(
    "mistake, first, words",
    [
        ("no_all_reduce", (1, "replicas", "0.weight"), "an all-reduce is missing"),
        ("unsynced", (1, "replicas", "2.norm.weight"), "Seed them alike"),
        ("own_learning_rates", (1, "replicas", "0.weight"), "update the same parameter differently"),
        ("loss_scale", (1, "gradient", "3.bias"), "is 2.0 times"),
        ("other_data", (1, "gradient", "3.bias"), "differs in every layer"),
        ("swapped_rows", (1, "initial", "0.weight"), "--same-init"),
        ("frozen", (1, "gradient", "0.weight"), "gradient is missing in frozen"),
        ("zero_gradient", (1, "gradient", "1.up.weight"), "gradient is zero in zero_gradient"),
        ("nan", (1, "gradient", "1.up.weight"), "a NaN or an infinity in nan"),
        ("clipped_wrong", (1, "gradient", "1.up.weight"), "clipping"),
        ("backward", (1, "gradient", "1.down.weight"), "only from 1.down backward"),
        ("learning_rate", (1, "update", "0.weight"), "suspect the learning rate"),
        ("left_out", (1, "update", "0.weight"), "update is zero in left_out"),
        ("between_steps", (1, "update", "3.bias"), "after the optimizer's step"),
    ],
)
def test_a_planted_mistake_is_named(runs, mistake, first, words, suffix):
    reference = "clipped" if "clipped" in mistake else "one"
    assert first_difference(reference + suffix, mistake + suffix) == first
    assert words in compare_text(reference + suffix, mistake + suffix)[1]


def test_a_small_mistake_in_the_update_shows_in_float32_and_with_a_tolerance(runs):
    assert first_difference("one", "weight_decay") == (1, "update", "0.weight")
    assert first_difference("one_bf16", "weight_decay_bf16", "--tolerance", "0.01") == (1, "update", "0.weight")
    assert compare("one", "weight_decay", "--tolerance", "0.2")[0] == compare("one", "one", "--tolerance", "0")[0] == 0


def test_rounding_is_no_difference_even_where_adam_amplifies_it(runs):
    assert_agree("one_bf16", "fsdp_bf16")
    assert_agree("cancelling", "cancelling_bf16", parameters=19)
    assert_agree("cancelling", "cancelling_float64", parameters=19)


def test_the_table_shows_the_cause_and_counts_the_rest(runs):
    *lines, count, runs_line = compare_text("one", "frozen")[1].splitlines()
    assert_expected_inline(
        "\n".join(lines),
        """\
STEP  KIND      NAME      ERROR  WHAT
1     gradient  0.weight  1      the gradient is missing in frozen
The other gradients of that step agree, so look at how these are computed and reduced.""",
    )
    assert count.endswith("differences after that; see --json.") and "frozen: 1 rank, float32" in runs_line


@pytest.mark.parametrize(
    "other, status, words",
    [
        ("other_names", 3, "4.weight and 1 more: it is only in other_names"),
        ("no_step", 2, "no_step holds no optimizer step"),
        ("ends_early", 2, "step 3: ends_early ends before this step"),
        ("one_step", 0, "step 2 and 1 more: the recording in one_step was set to end"),
    ],
)
def test_what_was_not_compared_is_said(runs, other, status, words):
    assert compare("one", other)[1]["not_compared"]
    actual_status, text = compare_text("one", other)
    assert actual_status == status and f"not compared: {words}" in text


def test_a_file_that_is_cut_anywhere_never_agrees(runs, tmp_path):
    shutil.copytree("fsdp", tmp_path / "cut")
    file = tmp_path / "cut/rank1.sketches"
    whole = file.read_bytes()
    end_of_first_step = whole.index(b'[2,"AdamW"')
    for length in (0, 10, whole.index(b"\n") + 1, 300, 9000, end_of_first_step, len(whole) - len(END), len(whole) - 1):
        file.write_bytes(whole[:length])
        status, report = compare("one", tmp_path / "cut")
        assert (status, report["differences"]) == (2, []) and "cut short" in report["not_compared"][0]["reason"]


def test_bad_input_to_compare(runs, tmp_path, capsys):
    shutil.copytree("one", tmp_path / "newer")
    file = tmp_path / "newer/rank0.sketches"
    file.write_bytes(file.read_bytes().replace(b'"format_version":1', b'"format_version":9'))
    shutil.copytree("one", tmp_path / "mixed")
    shutil.copy("fsdp/rank1.sketches", tmp_path / "mixed")
    cases = {
        "is not a folder": ["absent"],
        "has format 9": [tmp_path / "newer"],
        "several runs": [tmp_path / "mixed"],
        "--tolerance is": ["one", "--tolerance", "nan"],
    }
    for words, arguments in cases.items():
        assert compare_text("one", *arguments) == (2, "") and words in capsys.readouterr().err


def test_bad_input_to_record(runs):
    with pytest.raises(ValueError, match="already holds a recorded run"):
        dtensor_fixes.record("fsdp")
    with pytest.raises(ValueError, match="positive whole number"):
        dtensor_fixes.record("new", steps=0)


@pytest.mark.parametrize(
    "options, variables, message",
    [
        (["--record", "one"], {}, "already holds a recorded run"),
        (["--record", "fsdp"], {"RANK": "1", "WORLD_SIZE": "2"}, "already holds a recorded run"),
        (["--record", "fsdp"], {"RANK": "3", "WORLD_SIZE": "4"}, "already holds a recorded run"),
        (["--record", "one/rank0.sketches"], {}, "name a writable folder"),
        (["--record", "new", "--record-steps", "0"], {}, "positive whole number"),
        (["--record", "new", "--same-init=no"], {}, "takes no value"),
        (["--same-init"], {}, "without `--record DIR`"),
        (["--record"], {}, "takes a DIR"),
    ],
)
def test_run_refuses_before_the_job_starts(runs, options, variables, message):
    result = run_command("run", *options, "-c", "print('started')", status=2, **variables)
    assert message in result.stderr and not result.stdout


def test_run_says_so_if_nothing_was_recorded(tmp_path):
    assert "nothing was recorded" in run_command("run", "--record", tmp_path, "-c", "pass").stderr


def test_the_example_unedited_under_torchrun_with_the_fixes_off(tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    job = ["--same-init", "--record-steps", "2", REPOSITORY / "examples/compared_job.py", "--forget-root"]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "DTENSOR_FIXES_DISABLE": "all"}
    run_command("run", "--record", tmp_path / "one", *job)
    run(*torchrun, "-m", "dtensor_fixes", "run", "--record", tmp_path / "two", *job, **variables)
    status, report = compare(tmp_path / "one", tmp_path / "two")
    assert (status, report["steps"]) == (3, [1, 2])
    assert {difference["name"] for difference in report["differences"] if difference["kind"] == "replicas"} == {
        "embedding.weight",
        "head.weight",
    }
