from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from dtensor_fixes.patching.effects import note_effect


def reduce_after_last_weight_step(self: Any, backward_type: str, perform_backward: Any, result: Any) -> Any:
    # The weight step assigns .grad itself, so it runs none of DDP's hooks.
    if backward_type == "weight":
        result = perform_backward(backward_type)()
        _reduce_assigned_gradients(self.submod)
        return result


def _reduce_assigned_gradients(module: DistributedDataParallel) -> None:
    """Has autograd add zeros to the gradients, which runs the reducer's hooks."""
    roots = []
    for param in module.parameters():
        is_unused = module.find_unused_parameters and param.grad is None
        if param.requires_grad and not is_unused:
            roots.append(param.view_as(param))
    note_effect("zero-bubble-ddp", "pipeline", "the gradients are reduced after the last weight step")
    module.reducer.prepare_for_backward(roots)
    torch.autograd.backward(roots, [root.new_zeros(()).expand_as(root) for root in roots])
