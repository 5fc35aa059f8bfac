from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from dtensor_fixes.patching.effects import note_effect


def reduce_after_last_weight_step(self: Any, backward_type: str, perform_backward: Any, result: Any) -> Any:
    if backward_type == "weight":
        result = perform_backward(backward_type)()
        _reduce_assigned_gradients(self.submod)
        return result


def _reduce_assigned_gradients(module: DistributedDataParallel) -> None:
    """The reducer's hooks run when autograd adds to a gradient, so this has it add zeros."""
    roots = []
    for param in module.parameters():
        if param.requires_grad and (param.grad is not None or not module.find_unused_parameters):
            roots.append(param.view_as(param))
    note_effect("zero-bubble-ddp", "pipeline", "the gradients are reduced after the last weight step")
    module.reducer.prepare_for_backward(roots)
    torch.autograd.backward(roots, [root.new_zeros(()).expand_as(root) for root in roots])
