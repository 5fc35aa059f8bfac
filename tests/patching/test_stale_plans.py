import logging
import logging.handlers
from concurrent.futures import ThreadPoolExecutor

import torch
from torch.distributed.tensor import DTensor, Shard

import dtensor_fixes
from dtensor_fixes.reproducers.harness import isolated, make_mesh
from tests.programs import run_code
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


@needs_torch("2.10", "plans are cached in Python")
def test_a_fix_that_lands_while_an_op_is_planned_leaves_a_cache_to_store_the_plan_in():
    # Torch 2.11 imports a patched module like this itself, for the first op that it plans through a decomposition.
    run_code(
        """
        import dtensor_fixes, torch, torch.distributed as dist
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.tensor import DTensor, Replicate
        from torch.distributed.tensor.experimental import register_sharding
        from torch.testing._internal.distributed.fake_pg import FakeStore

        states = []

        def state():
            return next(fix.state for fix in dtensor_fixes.status() if fix.id == "mislabelled-chunks")

        @register_sharding(torch.ops.aten.trace.default)
        def importing_lazily(x):
            states.append(state())
            import torch.distributed.checkpoint
            states.append(state())
            return [([Replicate()], [Replicate()])]

        # With the schema info that `register_sharding` gives an op, some releases do not cache its plans in C++.
        del DTensor._op_dispatcher.sharding_propagator.op_to_schema_info[torch.ops.aten.trace.default]
        dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
        x = DTensor.from_local(torch.ones(3, 3), init_device_mesh("cpu", (2,)), [Replicate()])
        assert x.trace().to_local() == 3
        hits, _ = torch._C._get_DTensor_sharding_propagator_cache_stats()
        x.trace()
        assert states == ["pending", "applied"], states
        assert torch._C._get_DTensor_sharding_propagator_cache_stats()[0] == hits + 1
        """
    )
