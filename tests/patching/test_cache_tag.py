import threading

import torch
from torch._dynamo.testing import CompileCounter
from torch._dynamo.utils import counters

import dtensor_fixes
from dtensor_fixes.reproducers.harness import isolated
from tests.programs import run_code


@isolated()
def test_the_tag_keeps_the_users_own_and_follows_the_fixes():
    config = torch.compiler.config
    config.cache_key_tag = "mine"
    patched = config.cache_key_tag
    assert patched.startswith("mine+dtensor-fixes-")
    with dtensor_fixes.disabled("copy-overlap"):
        assert config.cache_key_tag not in ("mine", patched)
    config.cache_key_tag = patched
    with dtensor_fixes.disabled():
        assert config.cache_key_tag == "mine"
    assert config.cache_key_tag == patched

    seen = []
    thread = threading.Thread(target=lambda: seen.append(config.cache_key_tag))
    thread.start()
    thread.join()
    assert "dtensor-fixes-" in seen[0]


def test_the_tag_does_not_depend_on_what_is_imported():
    code = "import dtensor_fixes, torch; print(torch.compiler.config.cache_key_tag)"
    tag = run_code(code, TORCH_COMPILE_CACHE_KEY_TAG="mine").stdout.strip()
    assert tag == f"mine+{torch.compiler.config.cache_key_tag}"


@isolated()
def test_stock_and_patched_do_not_share_inductors_cache():
    def cache_hits():
        torch._dynamo.reset()
        counters.clear()
        torch.compile(lambda x: x @ x)(torch.ones(2, 2))
        return counters["inductor"]["fxgraph_cache_hit"]

    with dtensor_fixes.disabled():
        assert [cache_hits(), cache_hits()] == [0, 1]
    assert [cache_hits(), cache_hits()] == [0, 1]


@isolated()
def test_compiled_functions_trace_again_after_a_revert():
    counter = CompileCounter()
    function = torch.compile(lambda x: x + 1, backend=counter)
    function(torch.ones(1))
    dtensor_fixes.apply()
    function(torch.ones(1))
    assert counter.frame_count == 1
    dtensor_fixes.revert()
    function(torch.ones(1))
    assert counter.frame_count == 2
