"""vLLM's own engine generates on a CPU, stock and with the package installed but never imported."""

import importlib.metadata
import importlib.util
import json

import pytest

from dtensor_fixes._process import CATALOG
from tests.programs import REPOSITORY, run

RELEASE = "0.36.0"
pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("vllm") is None or importlib.metadata.version("vllm") != RELEASE,
    reason=f"needs vLLM {RELEASE}, whose missing CPU kernels vllm_engine/ stands in for",
)
EVERY_FIX = sorted(fix.id for fix in CATALOG)


def generate(folder, *runs):
    """Each run is the keyword arguments of `vllm_engine.generate.generate`. Returns a result for each."""
    plugins = importlib.metadata.entry_points(group="vllm.general_plugins", name="dtensor_fixes")
    assert {plugin.value for plugin in plugins} == {"dtensor_fixes_vllm:register"}, "install the package (again)"
    (folder / "runs.json").write_text(json.dumps(runs))
    run("-m", "tests.integration.vllm_engine.generate", folder, cwd=REPOSITORY)
    return [json.loads((folder / f"result_{index}.json").read_text()) for index in range(len(runs))]


def assert_no_worse(patched, stock):
    assert stock["engine_fixes"] == [] and "vllm-split-graph" in patched["fixes_that_acted"]
    assert (patched["tokens"], patched["logits"]) == (stock["tokens"], stock["logits"])
    assert 0 < patched["distinct_pieces"] <= stock["distinct_pieces"]


def test_installed_only_in_each_kind_of_process(tmp_path):
    engines = ["in_process", "forked", "spawned"]
    runs = [{"model": "dense", "plugin": True, "engine": engine} for engine in engines]
    stock, in_process, forked, spawned = generate(tmp_path, {"model": "dense", "plugin": False}, *runs)
    for patched in (in_process, forked, spawned):
        assert_no_worse(patched, stock)
        assert "vllm-split-graph" in patched["host_fixes"] and "mixed-partials" not in patched["host_fixes"]
    assert in_process["engine_pid"] == in_process["host_pid"]
    assert forked["engine_fixes"] == spawned["engine_fixes"] == EVERY_FIX


@pytest.mark.parametrize("model", ["per_layer_inputs", "moe", "mla", "hybrid", "lora"])
def test_each_kind_of_model(model, tmp_path):
    stock, patched = generate(tmp_path, {"model": model, "plugin": False}, {"model": model, "plugin": True})
    assert_no_worse(patched, stock)
    if model == "lora":
        with_adapter, without = patched["tokens"]  # for one prompt
        assert with_adapter != without


def test_a_real_model_under_inductor_and_its_restart_from_the_cache(tmp_path):
    # A model with a class of vLLM's own: it caches no pieces for those that it runs through Transformers.
    common = {"model": "distilbert/distilgpt2", "backend": "inductor", "engine": "forked"}
    stock, cold, restarted = generate(tmp_path, *({**common, "plugin": plugin} for plugin in (False, True, True)))
    assert_no_worse(cold, stock)
    assert cold["texts"][1].startswith(" four, five")
    assert 0 < cold["artifacts_saved"] <= stock["artifacts_saved"]
    assert restarted["artifacts_saved"] == 0 < restarted["artifacts_loaded"]
    assert restarted["logits"] == stock["logits"]
