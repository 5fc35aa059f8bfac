import os
import shutil

import torch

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
