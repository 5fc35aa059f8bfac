import torch
from torch.autograd.graph import GradientEdge, Node

from dtensor_fixes.patching.effects import note_effect


def one_edge_per_output(
    grads_tuple: tuple[torch.Tensor | None, ...],
    intermediate: Node,
    valid_edges: list[GradientEdge],
    valid_grad_outputs: list[torch.Tensor],
) -> None:
    for output_nr, output_grad in enumerate(grads_tuple):
        if output_grad is not None:
            if output_nr > 0:
                note_effect("zero-bubble-outputs", type(intermediate).__name__, "each output gets its own gradient")
            valid_edges.append(GradientEdge(intermediate, output_nr))
            valid_grad_outputs.append(output_grad)
