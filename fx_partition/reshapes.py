"""In-place changes of shape, such as ``t_()`` and ``unsqueeze_()``, after which one node stands for another layout."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves, tree_map_only

from fx_partition.modes import is_mode_switch
from fx_partition.nodes import called_name, recorded_value

IN_PLACE_RESHAPES = frozenset(
    {
        "t_",
        "transpose_",
        "swapaxes_",
        "swapdims_",
        "squeeze_",
        "unsqueeze_",
        "as_strided_",
        "resize_",
        "resize_as_",
        "set_",
    }
)


class Reshapes:
    """For each tensor of a graph, the nodes that change its layout in place, or that might."""

    def __init__(self, graph_module: GraphModule) -> None:
        self.graph_module = graph_module
        self.nodes = list(graph_module.graph.nodes)
        self.position = {node: index for index, node in enumerate(self.nodes)}
        self.identity: dict[Node, Hashable] = {}
        # Per tensor: each node that may reshape it, with the input through which that node reaches it.
        self.changes: dict[Hashable, list[tuple[Node, Node]]] = {}
        changes = [(node, operand) for node in self.nodes for operand in reshaped_operands(node)]
        if changes:
            self.identity = tensor_identities(self.nodes)
        for node, operand in changes:
            self.changes.setdefault(self.identity[operand], []).append((node, operand))

    def last_set(self, tensor: Node, before: Node) -> tuple[Node, Node]:
        """Return the node after which ``tensor`` has the layout that ``before`` sees, and its name for the tensor."""
        changes, done = self._changes(tensor, self.position[before])
        if done and self.position[changes[done - 1][0]] > self.position[tensor]:
            return changes[done - 1]
        return tensor, tensor

    def value_at(self, node: Node, position: int) -> Any:
        """Return the node's recorded value, with the layout that it has when execution reaches ``position``."""
        if not self.changes:
            return recorded_value(node)
        changes, done = self._changes(node, position)
        if "example_value" in node.meta:
            # Dynamo keeps one fake per tensor and reshapes it as it goes, so the record shows the last layout only.
            upcoming = next((change for change, _ in changes[done:] if is_reshape(change)), None)
            if upcoming is None or self.identity[node] in self._input_identities:
                return recorded_value(node)
            return self._values_before_reshapes[upcoming]
        latest = next((change for change, _ in reversed(changes[:done]) if is_reshape(change)), node)
        return recorded_value(latest)

    def _changes(self, tensor: Node, position: int) -> tuple[list[tuple[Node, Node]], int]:
        changes = self.changes.get(self.identity.get(tensor), [])
        return changes, bisect_left(changes, position, key=lambda change: self.position[change[0]])

    @cached_property
    def _input_identities(self) -> set[Hashable]:
        return {self.identity[node] for node in self.nodes if node.op in ("placeholder", "get_attr")}

    @cached_property
    def _values_before_reshapes(self) -> dict[Node, torch.Tensor]:
        reshapes = [node for node in self.nodes if is_reshape(node)]
        for node in reshapes:
            if self.identity[node] in self._input_identities:
                raise ValueError(
                    f"cannot split this graph: '{node.name}' reshapes an input in place, and Dynamo has not recorded "
                    "the shape that the input had before. Use the out-of-place op."
                )
        return replay_reshapes(self.graph_module, reshapes)


def is_reshape(node: Node) -> bool:
    return called_name(node) in IN_PLACE_RESHAPES and bool(node.args)


def reshaped_operands(node: Node) -> list[Node]:
    name = called_name(node)
    if name is None:
        return node.all_input_nodes
    if name in IN_PLACE_RESHAPES:
        return node.all_input_nodes[:1]
    if "out" in node.kwargs:
        return [out for out in tree_leaves(node.kwargs["out"]) if isinstance(out, Node)]
    return []


def tensor_identities(nodes: list[Node]) -> dict[Node, Hashable]:
    """Give equal keys to nodes that are one tensor object: ``x``, ``x.add_(1)``, and often ``x.contiguous()``."""
    identity: dict[Node, Hashable] = {}
    for node in nodes:
        value = recorded_value(node)
        if node.args and isinstance(node.args[0], Node) and is_in_place(called_name(node) or ""):
            identity[node] = identity[node.args[0]]
        else:
            identity[node] = id(value) if isinstance(value, torch.Tensor) else node
    return identity


def is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__") and name not in ("and_", "or_") and "::" not in name


def replay_reshapes(graph_module: GraphModule, reshapes: list[Node]) -> dict[Node, torch.Tensor]:
    """Return what each reshape is given, by running it and its tensor's producer again on fake tensors."""
    from torch._dispatch.python import enable_python_dispatcher
    from torch._subclasses.fake_tensor import maybe_get_fake_mode
    from torch.fx.experimental.symbolic_shapes import rebind_unbacked

    final = {id(value): value for value in (recorded_value(node.all_input_nodes[0]) for node in reshapes)}
    current: dict[int, torch.Tensor] = {}
    before: dict[Node, torch.Tensor] = {}
    interpreter = torch.fx.Interpreter(graph_module, garbage_collect_values=False)

    def run(node: Node) -> Any:
        for operand in node.all_input_nodes:
            if operand.op == "get_attr" and recorded_value(operand) is None:
                interpreter.env[operand] = interpreter.run_node(operand)
            elif not is_mode_switch(operand):
                value = recorded_value(operand)
                interpreter.env[operand] = tree_map_only(torch.Tensor, lambda t: current.get(id(t), t), value)
        return interpreter.run_node(node)

    fake_mode = maybe_get_fake_mode(next(iter(final.values())))  # not the one that Dynamo gives its backends
    with ExitStack() as stack:
        for context in (fake_mode, enable_python_dispatcher(), torch.set_grad_enabled(torch.is_grad_enabled())):
            stack.enter_context(context)
        if fake_mode.shape_env is not None:
            stack.enter_context(fake_mode.shape_env.ignore_fresh_unbacked_symbols())
        for node in graph_module.graph.nodes:
            recorded = tree_leaves(recorded_value(node))
            if is_mode_switch(node):
                interpreter.env[node] = run(node)
            elif is_reshape(node):
                key = id(recorded_value(node.all_input_nodes[0]))
                before[node] = with_layout(final[key], current[key])
                run(node)
            elif any(id(value) in final and id(value) not in current for value in recorded):
                result = run(node)
                rebind_unbacked(fake_mode.shape_env, node, result)  # nonzero and the like have made new symbols
                pairs = zip(recorded, tree_leaves(result), strict=True)
                current.update((id(value), fresh) for value, fresh in pairs if id(value) in final)
    return before


def with_layout(tensor: torch.Tensor, model: torch.Tensor) -> torch.Tensor:
    """Return a view, so that a compiler still sees which other values share the tensor's memory."""
    with torch.inference_mode(tensor.is_inference()), torch.enable_grad():
        return tensor.as_strided(model.shape, model.stride(), model.storage_offset())
