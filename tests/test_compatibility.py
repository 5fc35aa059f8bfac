"""A program that was written against 0.1.0 keeps working."""

import importlib
import inspect
import json

import pytest

import dtensor_fixes
from dtensor_fixes._process import CATALOG
from dtensor_fixes.patching.settings import read_settings
from tests.programs import REPOSITORY, run, run_command

FIX_IDS = """
compiled-views copy-broadcast copy-overlap dtype-cache-key empty-dim-list empty-shard-extrema flattened-collectives
fsdp-over-interleaved in-place-reshape integer-partial loss-parallel-gradient mask-partial mean-loss mixed-partials
negative-dims negative-norm-partial pad-placements partial-arithmetic partial-cast partial-gradient partial-in-place
partial-split-order redistribute-plan-hints reduction-order sdm-split-size shard-offset-arithmetic
split-module-unbacked split-one-chunk split-one-chunk-inductor strided-broadcast-state-dict strided-checkpoints
strided-distribute-order strided-dynamic-flatten strided-gather strided-gather-order strided-graph-boundary
strided-interleaved strided-offsets strided-redistribute-order strided-result-order strided-row-order
strided-scatter-padding strided-select strided-strategies symint-proxy-cycle view-layouts vllm-split-graph
"""
PUBLIC_NAMES = {
    "dtensor_fixes": "OffsetMode PatchError State Status apply disabled revert status verify_ranks",
    "dtensor_fixes.cli": "main",
    "dtensor_fixes.geometry": "Cut Groups Integer Run chunk_of cut_order depends_on_data divides first_index "
    "shard_runs shard_size size_and_first_index split_into_groups",
    "dtensor_fixes.offset_mode": "OffsetMode",
    "dtensor_fixes.vllm_plugin": "register",
    "fx_partition": "Piece describe hoist_sym_sizes split_graph split_size split_tensor",
    "fx_partition.chunks": "split_size split_tensor",
    "meta_overrides": "broadcast_source has_internal_overlap refuse_overlap shortcut_one_chunk",
    "meta_overrides.copy": "broadcast_source has_internal_overlap refuse_overlap",
    "meta_overrides.split": "shortcut_one_chunk",
}
FLAGS = {"status": "--json", "check": "--json --timeout", "export": "--all --out --verify --force", "run": ""}


@pytest.mark.parametrize("variable, field", [("DISABLE", "disabled"), ("FORCE", "forced")])
def test_fix_ids_in_the_variables(monkeypatch, variable, field):
    monkeypatch.setenv(f"DTENSOR_FIXES_{variable}", FIX_IDS)
    monkeypatch.setenv("DTENSOR_FIXES_STRICT", "1")
    settings = read_settings(CATALOG)
    assert settings.strict and getattr(settings, field) == set(FIX_IDS.split())


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_public_names(name):
    module = importlib.import_module(name)
    assert set(PUBLIC_NAMES[name].split()) <= set(module.__all__) <= set(dir(module))


def test_records_and_arguments():
    assert dtensor_fixes.Status._fields == ("id", "state", "reason")
    assert {"applied", "pending", "not-needed", "disabled", "unrecognized"} <= set(dtensor_fixes.State)
    assert "group" in inspect.signature(dtensor_fixes.verify_ranks).parameters


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command):
    usage = run_command(command, "--help").stdout
    assert usage.startswith(f"usage: dtensor-fixes {command}")
    assert [flag for flag in FLAGS[command].split() if flag not in usage] == []


def test_flags_of_the_fingerprint_script():
    usage = run("scripts/fingerprints.py", "--help", cwd=REPOSITORY).stdout
    assert [
        flag for flag in ("--from", "--drop", "--previous", "--fix", "--library", "--check") if flag not in usage
    ] == []


def test_json_keys():
    status = json.loads(run_command("status", "--json").stdout)
    assert {"dtensor-fixes", "python", "torch", "vllm", "structured-data-models"} <= status["versions"].keys()
    assert {"id", "state", "reason", "symptom"} <= status["fixes"][0].keys()
    check = json.loads(run_command("check", "--json", "mixed-partials").stdout)
    assert {"versions", "fixes", "ok"} <= check.keys()
    [row] = check["fixes"]
    assert row["id"] == "mixed-partials" and {"outcome", "detail"} <= row["stock"].keys() & row["patched"].keys()
