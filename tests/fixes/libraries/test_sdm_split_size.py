import importlib.util
import inspect
import itertools
from unittest import mock

import pytest
import torch
from torch._dynamo.testing import CompileCounter

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("sdm"), reason="structured-data-models is not installed")


@isolated()
def test_signature_and_eager_results_are_unchanged():
    import sdm._memory

    def behaviour():
        sizes = []
        for items, item_bytes, device, grad in itertools.product(range(40), (0, 4, 999), ("cpu", "cuda"), (0, 1)):
            with torch.set_grad_enabled(bool(grad)):
                sizes.append(sdm._memory.split_size(items, item_bytes=item_bytes, device=torch.device(device)))
        return inspect.signature(sdm._memory.split_size), sizes

    with mock.patch("sdm._memory.chunk_memory_limit", lambda device: 50):
        patched = behaviour()
        with dtensor_fixes.disabled("sdm-split-size"):
            assert behaviour() == patched


@isolated()
def test_a_processors_imported_name_compiles_once():
    from sdm.processing.numerical.sigma_clip import split_size

    def double(x):
        size = split_size(num_items=x.size(0), item_bytes=x.size(1) * 4, device=torch.device("cuda"))
        return torch.cat([chunk * 2 for chunk in x.split(size)])

    counter = CompileCounter()
    call = compiled(double, backend=counter)
    with mock.patch("sdm._memory.chunk_memory_limit", lambda device: 1024), torch.inference_mode():
        for rows in 5, 2, 16:
            x = torch.randn(rows, 3)
            torch._dynamo.mark_dynamic(x, 0, min=2, max=16)
            assert_same(call(x), x * 2)
    assert counter.frame_count == 1
