from collections.abc import Sequence

import torch
from torch.autograd.graph import GradientEdge, Node
from torch.distributed.pipelining._backward import _get_grad_fn_or_grad_acc, reverse_closure

from dtensor_fixes.patching.effects import note_effect


def look_through_all_outputs(
    stage_outputs_or_loss: Sequence[torch.Tensor],
    output_grads: Sequence[torch.Tensor] | None,
    stage_input_grad_fns: list[Node],
    weight_grad_fns: list[Node],
    reverse_edges_dict: dict[Node, list[Node]],
) -> None:
    # The weight step misses an output that depends on no input.
    input_side = reverse_closure(stage_input_grad_fns, set(), reverse_edges_dict)[0]
    seeds = list(map(torch.ones_like, stage_outputs_or_loss)) if output_grads is None else output_grads
    _backward_weight_only_outputs(stage_outputs_or_loss, seeds, input_side, weight_grad_fns)


def look_through_valid_outputs(
    valid_outputs: list[torch.Tensor | GradientEdge],
    valid_output_grads: list[torch.Tensor | None],
    stage_input_grad_fns: list[Node],
    weight_grad_fns: list[Node],
    reverse_edges_dict: dict[Node, list[Node]],
) -> None:
    # The weight step misses an output that depends on no input.
    input_side = reverse_closure(stage_input_grad_fns, set(), reverse_edges_dict)[0]
    _backward_weight_only_outputs(valid_outputs, valid_output_grads, input_side, weight_grad_fns)


def _backward_weight_only_outputs(
    outputs: Sequence[torch.Tensor | GradientEdge],
    output_grads: Sequence[torch.Tensor | None],
    input_side: set[Node],
    weight_nodes: list[Node],
) -> None:
    """Accumulates the weights' gradients from the outputs outside `input_side`."""
    roots, root_grads = [], []
    for output, grad in zip(outputs, output_grads):
        node = _get_grad_fn_or_grad_acc(output)
        if node is not None and node not in input_side:
            roots.append(output)
            root_grads.append(grad)
    if not roots or not weight_nodes:
        return
    note_effect("zero-bubble-lost-weights", "stage_backward_input", f"{len(roots)} outputs depend on no input")
    weights = [node.variable for node in weight_nodes]
    # The graph is kept, since the other outputs may share nodes with these.
    torch.autograd.backward(roots, root_grads, retain_graph=True, inputs=weights)
