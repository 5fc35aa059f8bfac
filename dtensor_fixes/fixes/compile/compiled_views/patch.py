"""Moves the views of DTensors that a graph returns into an epilogue, which runs eagerly after the compiled graph.

def graph(x, w):                    def graph(x, w):              def epilogue(x):
    y = x @ w                           y = x @ w                     return x.view(-1).unsqueeze(0)
    v = x.view(-1)                      return y, None
    return y, v.unsqueeze(0)
"""

import collections
import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from dtensor_fixes.patching.effects import note_effect

VIEW_LIBRARIES = ("torch", "einops", "_operator", "builtins")


def with_views_replayed(compile_graph: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(compile_graph)
    def compile_without_views(self: Any, gm: GraphModule, example_inputs: Sequence[Any], **kwargs: Any) -> Any:
        views = _returned_views(gm) if _can_add_epilogue(gm, example_inputs) else {}
        if not views:
            return compile_graph(self, gm, example_inputs, **kwargs)

        note_effect(
            "compiled-views", "torch.compile", f"{len(views)} views of DTensors are taken after the graph has run"
        )
        num_outputs = len(gm.graph.output_node().args[0])
        epilogue, operands = _split_off_epilogue(gm, list(views.values()))
        compiled = compile_graph(self, gm, example_inputs, **kwargs)

        def run(*args: Any) -> list[Any]:
            grad_enabled = torch.is_grad_enabled()
            outputs = list(compiled(*args))
            values = (*args, *outputs)
            with torch.set_grad_enabled(grad_enabled):
                replayed = epilogue(*(values[index] for index in operands))
            for position, view in zip(views, replayed, strict=True):
                outputs[position] = view
            return outputs[:num_outputs]

        return run

    return compile_without_views


def _can_add_epilogue(gm: object, example_inputs: Sequence[Any]) -> bool:
    return (
        "torch.distributed.tensor" in sys.modules
        and isinstance(gm, GraphModule)
        and isinstance(gm.graph.output_node().args[0], (tuple, list))
        # A graph with containers for inputs is called in another way.
        and not any(isinstance(value, (list, tuple, dict)) for value in example_inputs)
        # A bundled artifact is loaded without coming through here, so it would lack the epilogue.
        and not torch._functorch.config.bundled_autograd_cache
    )


def _returned_views(gm: GraphModule) -> dict[int, Node]:
    """The outputs that AOTAutograd would rebuild with as_strided, by their position."""
    from torch.distributed.tensor import DTensor

    aliases: dict[Node, dict[int, Node]] = collections.defaultdict(dict)
    for position, node in enumerate(gm.graph.output_node().args[0]):
        if isinstance(node, Node) and isinstance(_example(node), DTensor):
            aliases[_view_chain(node)[-1]][position] = node

    views: dict[int, Node] = {}
    for base, outputs in aliases.items():
        examples = [_example(node) for node in outputs.values()]
        # A write through a gathered view reaches the base only if the view was taken in eager mode.
        has_copies = base in outputs.values() and any(_is_copy(example, _example(base)) for example in examples)
        if base.op == "placeholder" or has_copies or _autograd_must_see(examples):
            views |= {position: node for position, node in outputs.items() if _can_replay(node, base)}
    return views


def _autograd_must_see(aliases: list[torch.Tensor]) -> bool:
    """Whether it matters that these outputs alias each other. The results of split or unbind cannot be written to."""
    autograd = torch._C._autograd
    writable = [
        alias
        for alias in aliases
        if not alias._is_view() or autograd._get_creation_meta(alias) != autograd.CreationMeta.MULTI_OUTPUT_NODE
    ]
    return len(writable) > 1 and any(alias.requires_grad for alias in writable)


def _can_replay(node: Node, base: Node) -> bool:
    view, viewed = _example(node), _example(base)
    if view is viewed or any(_changes_metadata(user) for link in _view_chain(node) for user in link.users):
        return False
    # A write to either side makes it matter when a copy is taken.
    return not (_is_copy(view, viewed) and viewed._version > 0)


def _is_copy(view: Any, viewed: Any) -> bool:
    """True of a "view" that had to redistribute."""
    return not torch._C._is_alias_of(view._local_tensor, viewed._local_tensor)


def _split_off_epilogue(gm: GraphModule, views: list[Node]) -> tuple[Callable[..., Any], list[int]]:
    """Makes `gm` return None for `views`, and then whatever else is needed to compute them.

    Returns the function that computes them, and the positions of its arguments among `gm`'s inputs and outputs.
    """
    moved = {link for view in views for link in _view_chain(view)[:-1]}
    epilogue = Graph()
    copies: dict[Node, Node] = {}
    operands: list[Node] = []

    def copy_of(node: Node) -> Node:
        if node not in copies:
            operands.insert(0, node)
            with epilogue.inserting_before():
                copies[node] = epilogue.placeholder(node.name)
        return copies[node]

    for node in list(gm.graph.nodes):
        if node in moved and _is_same_tensor(node):
            copies[node] = copy_of(node.all_input_nodes[0])
        elif node in moved or node.target is torch._C._set_grad_enabled:
            _spell_out_shapes(node)
            copies[node] = epilogue.node_copy(node, copy_of)
    epilogue.output([copies[view] for view in views])

    inputs, output = gm.graph.find_nodes(op="placeholder"), gm.graph.output_node()
    outputs = [None if node in views else node for node in output.args[0]]
    outputs += [node for node in operands if node not in inputs and node not in outputs]
    output.args = (tuple(outputs),)
    for node in reversed(gm.graph.nodes):
        if node in moved and not node.users and not _is_same_tensor(node):
            gm.graph.erase_node(node)
    gm.recompile()
    return GraphModule({}, epilogue).forward, [[*inputs, *outputs].index(node) for node in operands]


def _spell_out_shapes(node: Node) -> None:
    """Has `node` take each size by itself, so that the graph need not return a torch.Size, or a tensor for its size."""
    graph = node.graph

    def sizes_in(shape: Node) -> Any:
        if not isinstance(_example(shape), torch.Size):
            return shape
        return [
            size if isinstance(size, int) else graph.call_function(operator.getitem, (shape, dim))
            for dim, size in enumerate(_example(shape))
        ]

    with graph.inserting_before(node):
        if node.target in ("expand_as", "reshape_as", "view_as"):
            tensor, other = node.args + tuple(node.kwargs.values())
            shape = graph.call_method("size", (other,))
            shape.meta["example_value"] = _example(other).shape
            node.target, node.args, node.kwargs = node.target.removesuffix("_as"), (tensor, shape), {}
        node.args, node.kwargs = map_arg((node.args, node.kwargs), sizes_in)


def _view_chain(node: Node) -> list[Node]:
    """`node`, the node that it is a view of, and so on up to the one that is no view."""
    chain = [node]
    while _is_same_tensor(chain[-1]) or _is_view(chain[-1]):
        chain.append(chain[-1].all_input_nodes[0])
    return chain


def _is_same_tensor(node: Node) -> bool:
    """True of an in-place operation, and of one that had nothing to do, such as `contiguous()`."""
    value = _example(node)
    return isinstance(value, torch.Tensor) and any(value is _example(first) for first in node.all_input_nodes[:1])


def _is_view(node: Node) -> bool:
    if not node.all_input_nodes or not _is_library_call(node):
        return False
    value, source = _example(node), _example(node.all_input_nodes[0])
    if node.target is operator.getitem and isinstance(source, (tuple, list)):
        return _is_view(node.all_input_nodes[0])
    results = value if isinstance(value, (tuple, list)) else [value]
    return isinstance(source, torch.Tensor) and all(
        isinstance(result, torch.Tensor) and torch._C._is_alias_of(result, source) for result in results
    )


def _is_library_call(node: Node) -> bool:
    """A user's own function may do more than take a view, so it is not moved."""
    package = (getattr(node.target, "__module__", None) or "").partition(".")[0]
    return node.op == "call_method" or (node.op == "call_function" and package in VIEW_LIBRARIES)


def _changes_metadata(node: Node) -> bool:
    """True of `t_()`, `unsqueeze_()` and the like."""
    name = str(getattr(node.target, "__name__", node.target)).partition(".")[0]
    packet = getattr(torch.ops.aten, name, None) if name.endswith("_") and not name.endswith("__") else None
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet is not None else []
    return name == "requires_grad_" or any(torch.Tag.inplace_view in overload.tags for overload in overloads)


def _example(node: Node) -> Any:
    return node.meta.get("example_value")
