import os
import shutil
from types import SimpleNamespace

import torch
from torch._inductor.ir import FlexibleLayout
from torch._inductor.sizevars import SizeVarAllocator
from torch._inductor.virtualized import V
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, compiled, isolated


@isolated()
def reproduce() -> None:
    if shutil.which(os.environ.get("CXX", "g++")) is None:
        raise NotApplicable("Inductor needs a C++ compiler")

    def program(x: torch.Tensor, weight: torch.Tensor, keep: torch.Tensor) -> torch.Tensor:
        return torch.bmm(2 * x[:, keep], weight)

    call = compiled(program, backend="inductor", options={"cpp.vec_isa_ok": False})
    x, weight = torch.rand(2, 5, 4), torch.rand(2, 4, 3)
    for count in (3, 1, 0):
        keep = torch.arange(5) < count
        assert_same(call(x, weight, keep), program(x, weight, keep))

    # A channels-last order is kept if the strides have an unbacked size.
    shape_env = ShapeEnv()
    width = shape_env.create_unbacked_symint().node.expr
    with V.set_graph_handler(SimpleNamespace(sizevars=SizeVarAllocator(shape_env))):
        strides = FlexibleLayout.same_ordered([2, 3, 4, width], [24 * width, 1, 6 * width, 6])
    assert list(strides) == [12 * width, 1, 3 * width, 3], f"silently wrong: strides {strides}"
