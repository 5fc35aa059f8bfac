import importlib.util

import pytest

from scripts.titan.launch import launch
from tests.comparing.jobs import compare, compare_text

pytestmark = pytest.mark.skipif(importlib.util.find_spec("torchtitan") is None, reason="torchtitan is not installed")


@pytest.fixture(scope="module", autouse=True)
def same_initial_weights():
    """torchtitan seeds all ranks alike, so on a CPU stock gives every shard the same rows, and we do not."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DTENSOR_FIXES_DISABLE", "cpu-random-shards")
        yield


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    results = launch(tmp_path_factory.mktemp("stock"), "llama3", "deepseek_v3", patched=False)
    assert not results["started_patched"]
    return results


@pytest.fixture(scope="module")
def patched(tmp_path_factory):
    results = launch(tmp_path_factory.mktemp("patched"), "llama3", "deepseek_v3", "applied_fixes", patched=True)
    assert results["started_patched"] and "strided-row-order" in results["applied_fixes"]
    return results


@pytest.mark.parametrize("model", ["llama3", "deepseek_v3"])
def test_losses_are_stocks_bit_for_bit(stock, patched, model):
    assert len(stock[model]) == 2 and all(0 < loss < 20 for loss in stock[model])
    assert patched[model] == stock[model]


def test_compiled_losses_are_stocks_bit_for_bit_with_no_more_graphs(tmp_path):
    stock, patched = (launch(tmp_path / str(on), "llama3_compiled", "graphs", patched=on) for on in (False, True))
    assert len(stock["llama3_compiled"]) == 2 and patched["llama3_compiled"] == stock["llama3_compiled"]
    assert 0 < patched["graphs"] <= stock["graphs"]


def test_importing_after_torchtitan_gives_the_same(stock, tmp_path):
    late = launch(tmp_path, "applied_fixes", "llama3", patched=False)
    assert not late["started_patched"] and "strided-row-order" in late["applied_fixes"]
    assert late["llama3"] == stock["llama3"]


def test_the_audit_finds_nothing(tmp_path):
    runs = [f"audit_{model}_{dtype}" for model in ("llama3", "deepseek_v3") for dtype in ("float32", "bfloat16")]
    results = launch(tmp_path, *runs, patched=True)
    for name in runs:
        assert results[name]["checked"] > 10 and not results[name]["findings"], results[name]["summary"]


def test_compare_finds_no_difference_between_two_meshes(tmp_path):
    runs = [f"{model}_{dtype}" for model in ("llama3", "deepseek_v3") for dtype in ("float32", "bfloat16")]
    for ranks in (2, 4):
        launch(tmp_path / str(ranks), *(f"record_{name}" for name in runs), patched=True, ranks=ranks)
    for name in runs:
        folders = tmp_path / "2" / name, tmp_path / "4" / name
        status, report = compare(*folders)
        assert (status, report["steps"], report["not_compared"]) == (0, [1, 2, 3], []), compare_text(*folders)[1]
