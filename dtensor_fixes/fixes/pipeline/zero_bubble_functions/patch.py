from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import Node

from dtensor_fixes.patching.effects import note_effect


def keep_owners_of_functions(
    param_groups: list[dict[str, Any]],
    stage_outputs_or_loss: Sequence[torch.Tensor],
    reverse_edges_dict: dict[Node, list[Node]],
) -> None:
    for owning_group in param_groups:
        owning_group["owners"] = [
            _owner_of(node, stage_outputs_or_loss, reverse_edges_dict) for node in owning_group["intermediates"]
        ]


def _owner_of(node: Node, outputs: Sequence[torch.Tensor], users: dict[Node, list[Node]]) -> Node:
    """The nearest of torch's own nodes towards the outputs. Holding it keeps `node` alive, and little else."""
    while isinstance(node, BackwardCFunction):
        note_effect("zero-bubble-functions", "stage_backward_input", "the node of an autograd.Function is kept")
        if users[node]:
            node = users[node][0]
        else:
            output = next(output for output in outputs if output.grad_fn is node)
            return output.view_as(output).grad_fn
    return node
