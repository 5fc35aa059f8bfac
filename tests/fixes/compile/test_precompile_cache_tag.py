import os

import torch
from torch._dynamo.utils import counters

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, isolated
from tests.releases import needs_torch


def square(x):
    return x @ x  # A product needs no C++ compiler.


@isolated()
def run_job(cache, patched, expect_tracing):
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
    if not patched:
        dtensor_fixes.revert()
    counters.clear()
    x = torch.randn(2, 2)
    with torch._dynamo.config.patch(caching_precompile=True):
        assert_same(torch.compile(square)(x), square(x))
        if artifacts := torch.compiler.save_cache_artifacts():
            torch.compiler.load_cache_artifacts(artifacts[0])
    assert (counters["stats"]["unique_graphs"] > 0) == expect_tracing


@needs_torch("2.10", "stock does not load its own package back either")
def test_a_patched_job_loads_its_own_package_and_not_that_of_stock(tmp_path):
    run_job(tmp_path, patched=False, expect_tracing=True)
    run_job(tmp_path, patched=True, expect_tracing=True)
    run_job(tmp_path, patched=True, expect_tracing=False)
