from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd.graph import GradientEdge, Node
from torch.distributed.pipelining._backward import _get_grad_fn_or_grad_acc, reverse_closure

from dtensor_fixes.patching.effects import note_effect


def differentiate_weight_only_outputs(
    stage_outputs_or_loss: Sequence[Any],
    output_grads: Sequence[torch.Tensor] | None,
    stage_input_grad_fns: list[Node],
    weight_grad_fns: list[Node],
    reverse_edges_dict: dict[Node, list[Node]],
) -> None:
    # No intermediate lies below an output that the inputs do not lead to, so the weight step would miss it.
    input_side = reverse_closure(stage_input_grad_fns, set(), reverse_edges_dict)[0]
    _accumulate_from_other_outputs(stage_outputs_or_loss, output_grads, input_side, weight_grad_fns)


def _accumulate_from_other_outputs(
    outputs: Sequence[Any], output_grads: Sequence[torch.Tensor] | None, input_side: set[Node], weight_nodes: list[Any]
) -> None:
    roots, root_grads = [], []
    for index, output in enumerate(outputs):
        node = _get_grad_fn_or_grad_acc(output) if isinstance(output, torch.Tensor | GradientEdge) else None
        if node is not None and node not in input_side:
            roots.append(output)
            root_grads.append(torch.ones_like(output) if output_grads is None else output_grads[index])
    if not roots or not weight_nodes:
        return
    note_effect("zero-bubble-lost-weights", "stage_backward_input", f"{len(roots)} outputs depend on no input")
    # The other outputs may share nodes with these.
    torch.autograd.backward(roots, root_grads, retain_graph=True, inputs=[node.variable for node in weight_nodes])
