"""An optimizer that sums float32 gradients of bfloat16 weights has a state dict before its first step."""

from typing import Any

import torch
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated


@isolated()
def reproduce() -> None:
    if not hasattr(torch.Tensor, "grad_dtype"):
        raise NotApplicable("a gradient has the dtype of its parameter before torch 2.10")

    class Summing(torch.optim.Optimizer):
        def step(self, closure: Any = None) -> None:
            for param in self.param_groups[0]["params"]:
                self.state[param]["sum"] = self.state[param].get("sum", 0) + param.grad

    model = torch.nn.Linear(2, 3, bias=False, dtype=torch.bfloat16)
    model.weight.grad_dtype = torch.float32
    saved = get_optimizer_state_dict(model, Summing(model.parameters(), {"lr": 0.1}))
    assert_same(saved["state"]["weight"]["sum"], torch.zeros(3, 2), "initial state")
