"""What the user docs of 0.1.0 and 0.2.0 show keeps working. All else is free to change."""

import importlib
import inspect
import json

import pytest

import dtensor_fixes
from dtensor_fixes._process import CATALOG
from dtensor_fixes.patching.settings import read_settings
from tests.programs import run_command

FIX_IDS = """
adafactor-norms broadcast-batches candidate-order clip-across-meshes compiled-views convolution-strategies
copy-broadcast copy-overlap data-assignment decomposition-sizes determinant-layout dtype-cache-key elementwise-losses
embedding-frequencies empty-dim-list empty-padding empty-shard-extrema eye-out first-extremum flattened-collectives
from-local-check fsdp-over-interleaved gather-fallback gather-pairing gathered-view-writes in-place-redistribution
in-place-reshape index-put-dims integer-partial interleaved-resharding local-map-shape logsumexp-keepdim lookup-mask
loss-parallel-gradient mask-partial mean-loss mislabelled-chunks missing-strategies mixed-partials negative-dims
negative-norm-partial norm-backward-weights number-cache-key pad-placements partial-arithmetic partial-cast
partial-gradient partial-in-place partial-split-order plain-tensors-in-backward precompile-cache-tag rank-cache-key
redistribute-plan-hints reduction-order sdm-split-size select-spec shape-cache-key shard-offset-arithmetic
sharded-bincount split-module-unbacked split-one-chunk split-one-chunk-inductor squeeze-global-size
strided-broadcast-state-dict strided-checkpoints strided-distribute-order strided-dynamic-flatten strided-gather
strided-gather-order strided-graph-boundary strided-interleaved strided-offsets strided-redistribute-order
strided-result-order strided-row-order strided-scatter-padding strided-select strided-strategies symint-proxy-cycle
transposed-vector unbacked-attention unbacked-attention-heads unbacked-fft unbacked-indexing unbacked-layers
unbacked-layouts-inductor unbacked-linalg unbacked-local-gradient unbacked-losses unbacked-products
unbacked-reductions unbacked-roll-inductor unbacked-shards unbacked-strategy-costs unused-output-gradient view-layouts
vllm-split-graph
"""
AREAS = "checkpoint compile libraries operators partials sizes strided views"
PUBLIC_NAMES = {
    "dtensor_fixes": "OffsetMode PatchError State Status apply audit disabled effects revert status verify_ranks",
    "dtensor_fixes.geometry": "Cut shard_runs",
    "fx_partition": "Piece describe hoist_sym_sizes split_graph split_size split_tensor",
    # The docs promise "the meta kernels as plain decorators".
    "meta_overrides": "broadcast_source refuse_overlap shortcut_one_chunk",
}
FLAGS = {
    "status": "--json",
    "check": "--json --timeout --device --threads",
    "export": "--all --out --series --verify --force",
    "run": "--report --audit --audit-max-bytes",
}


@pytest.mark.parametrize("variable, field", [("DISABLE", "disabled"), ("FORCE", "forced")])
@pytest.mark.parametrize("names", [FIX_IDS, AREAS], ids=["ids", "areas"])
def test_names_in_the_variables(monkeypatch, variable, field, names):
    monkeypatch.setenv(f"DTENSOR_FIXES_{variable}", names)
    monkeypatch.setenv("DTENSOR_FIXES_STRICT", "1")
    settings = read_settings(CATALOG)
    assert settings.strict and getattr(settings, field) >= set(FIX_IDS.split())


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_public_names(name):
    assert set(PUBLIC_NAMES[name].split()) <= set(dir(importlib.import_module(name)))


def test_records_and_arguments():
    assert {"id", "state", "reason"} <= set(dtensor_fixes.Status._fields)
    assert {"applied", "pending", "not-needed", "disabled", "unrecognized"} <= set(dtensor_fixes.State)
    assert {mode.name: mode.value for mode in dtensor_fixes.OffsetMode} == {"FIRST": 0, "ALL": 1, "NONE": 2}
    assert "group" in inspect.signature(dtensor_fixes.verify_ranks).parameters
    assert {"max_bytes", "timeout"} <= inspect.signature(dtensor_fixes.audit).parameters.keys()


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command):
    usage = run_command(command, "--help").stdout
    assert [flag for flag in FLAGS[command].split() if flag not in usage] == []


def test_json_keys():
    status = json.loads(run_command("status", "--json").stdout)
    assert "versions" in status and {"id", "state", "reason", "symptom"} <= status["fixes"][0].keys()
    check = json.loads(run_command("check", "--json", "mixed-partials").stdout)
    assert {"versions", "device", "ranks", "ok", "force", "fixes"} <= check.keys()
    [row] = check["fixes"]
    assert row["id"] == "mixed-partials" and {"outcome", "detail"} <= row["stock"].keys() & row["patched"].keys()
