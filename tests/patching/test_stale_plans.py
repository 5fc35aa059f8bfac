import logging
import logging.handlers
from concurrent.futures import ThreadPoolExecutor

import torch
from torch.distributed.tensor import DTensor, Shard

import dtensor_fixes
from dtensor_fixes.reproducers.harness import isolated, make_mesh
from tests.releases import needs_torch


def warns_on_switching():
    handler = logging.handlers.BufferingHandler(capacity=1000)
    logging.getLogger("dtensor_fixes").addHandler(handler)
    with dtensor_fixes.disabled():
        pass
    return any("another thread" in record.getMessage() for record in handler.buffer)


@needs_torch("2.10", "plans are cached in Python, and dropped for every thread")
@isolated(fake=2)
def test_a_switch_warns_exactly_while_another_thread_holds_plans():
    x = DTensor.from_local(torch.ones(2, 3), make_mesh(2), [Shard(0)])
    with ThreadPoolExecutor(1) as thread:
        thread.submit(int).result()
        (x.sum(0) * x).full_tensor()
        assert not warns_on_switching()
        thread.submit(x.sum, 0).result()
        assert warns_on_switching()
        thread.submit(torch._C._clear_DTensor_sharding_propagator_cache).result()
        assert not warns_on_switching()
