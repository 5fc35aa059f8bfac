import contextlib
import functools
from typing import Any

import torch
from torch.autograd.graph import GradientEdge, Node

from dtensor_fixes.patching.effects import note_effect

ParamGroup = dict[str, Any]


def reused_weights_first(original: list[ParamGroup]) -> list[ParamGroup]:
    return _with_reused_weights_joined(original)


def or_others_need_it(original: bool, param_group: ParamGroup, param_groups: list[ParamGroup]) -> bool:
    return original or _crosses_other_groups(param_group, param_groups)


def with_saved_gradients(
    valid_edges: list[GradientEdge],
    valid_grad_outputs: list[torch.Tensor],
    weights_edges: tuple[GradientEdge, ...],
    retain_graph: bool,
    param_group: ParamGroup,
    param_groups: list[ParamGroup],
) -> tuple[torch.Tensor, ...]:
    return _weight_gradients(
        valid_edges, valid_grad_outputs, weights_edges, retain_graph or _crosses_other_groups(param_group, param_groups)
    )


def _with_reused_weights_joined(groups: list[ParamGroup]) -> list[ParamGroup]:
    """Joins the groups with several intermediates, which may overlap, at the front."""
    reused: ParamGroup = {"params": set(), "intermediates": set()}
    used_once = []
    for group in groups:
        if len(group["intermediates"]) > 1:
            reused["params"] |= group["params"]
            reused["intermediates"] |= group["intermediates"]
        else:
            used_once.append(group)
    if not reused["params"]:
        return groups
    note_effect("zero-bubble-reuse", "stage_backward_weight", "the weights with several uses form one group")
    return [reused, *used_once]


def _crosses_other_groups(group: ParamGroup, groups: list[ParamGroup]) -> bool:
    """Whether layers whose turn is still to come may lie between the group's uses."""
    return len(group["grads"]) > 1 and len(groups) > 1


def _weight_gradients(
    edges: list[GradientEdge], grads: list[torch.Tensor], weights: tuple[GradientEdge, ...], retain_graph: bool
) -> tuple[torch.Tensor, ...]:
    """Each saved gradient is complete, so what later nodes pass down is dropped."""
    saved: dict[Node, dict[int, torch.Tensor]] = {}
    for edge, grad in zip(edges, grads):
        saved.setdefault(edge.node, {})[edge.output_nr] = grad
    with contextlib.ExitStack() as hooks:
        if len(saved) > 1:
            for node, by_output in saved.items():
                hooks.enter_context(node.register_prehook(functools.partial(_saved_gradients, by_output)))
        return torch.autograd.grad(edges, weights, grads, retain_graph=retain_graph)


def _saved_gradients(by_output: dict[int, torch.Tensor], received: tuple[Any, ...]) -> tuple[torch.Tensor | None, ...]:
    return tuple(by_output.get(output_nr) for output_nr in range(len(received)))
