import gc
import importlib

import pytest
import torch


@pytest.fixture(scope="session")
def warm_compiler():
    """Pays once for the compiler's lazy imports and tables, which cost each forked rank over a second."""
    for module in "networkx", "torch._inductor.compile_fx", "torch._inductor.fx_passes.joint_graph":
        importlib.import_module(module)
    # Nothing requires grad: after a backward pass here, a forked rank could not run one.
    torch.compile(lambda x: x.sin(), backend="aot_eager", dynamic=True)(torch.ones(2))
    torch._dynamo.reset()
    gc.freeze()  # or else each rank's collector walks, and so copies, the whole heap
    yield
    gc.unfreeze()
