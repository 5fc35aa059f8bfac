from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from dtensor_fixes.patching.effects import note_effect
from fx_partition.nodes import Symbol, expressions_in, plain_symbol
from fx_partition.reshapes import Reshapes
from fx_partition.sources import Read, SymbolSources, anchor_of


def with_early_size_reads(original: Callable[..., GraphModule]) -> Callable[..., GraphModule]:
    @functools.wraps(original)
    def split_module(
        m: GraphModule, root_m: torch.nn.Module, split_callback: Callable[[Node], int], *args: Any, **kwargs: Any
    ) -> GraphModule:
        if not has_data_dependent_sizes(m):
            return original(m, root_m, split_callback, *args, **kwargs)
        # A callback may count its calls or look nodes up, so it sees each of the caller's nodes once, and no other.
        calls = [node for node in m.graph.nodes if node.op not in ("placeholder", "get_attr", "output")]
        with early_size_reads(m, {node: split_callback(node) for node in calls}) as partition_of:
            return original(m, root_m, partition_of.__getitem__, *args, **kwargs)

    return split_module


def with_early_size_reads_by_table(original: Callable[..., GraphModule]) -> Callable[..., GraphModule]:
    @functools.wraps(original)
    def split_module_simple(m: GraphModule, node_to_partition: dict[Node, int], **kwargs: Any) -> GraphModule:
        if not has_data_dependent_sizes(m):
            return original(m, node_to_partition, **kwargs)
        with early_size_reads(m, node_to_partition) as partition_of:
            return original(m, partition_of, **kwargs)

    return split_module_simple


def has_data_dependent_sizes(module: GraphModule) -> bool:
    """Only Dynamo's graphs count: the splitters look for symbols under no other key than its ``example_value``."""
    return any(node.meta.get("unbacked_bindings") and "example_value" in node.meta for node in module.graph.nodes)


@contextlib.contextmanager
def early_size_reads(module: GraphModule, partition_of: dict[Node, int]) -> Iterator[dict[Node, int]]:
    """Add the reads that the split needs to the graph for a while, and yield partitions that include them."""
    graph, partition_of = module.graph, dict(partition_of)
    added: list[Node] = []

    def write(source: Node | Read) -> Node:
        if isinstance(source, Node):
            return source
        operand = write(source.operand)
        with graph.inserting_after(operand):
            added.append(source.write(graph, operand))
        partition_of[added[-1]] = partition_of[operand]
        return added[-1]

    try:
        for read in missing_size_reads(module, partition_of):
            note_effect(
                "split-module-unbacked",
                "split_module",
                "a data-dependent size is read in the partition where it arises",
            )
            write(read)
        yield partition_of
    finally:
        for node in reversed(added):
            graph.erase_node(node)


def missing_size_reads(module: GraphModule, partition_of: dict[Node, int]) -> list[Read]:
    """Return a read for each symbol that crosses a cut but has no node in the partition where it arises."""
    first_node: dict[Symbol, Node] = {}
    crossing: set[Symbol] = set()
    for node in module.graph.nodes:
        value = node.meta.get("example_value")
        if (symbol := plain_symbol(value)) is not None:
            first_node.setdefault(symbol, node)
        if any(user in partition_of and partition_of[user] != partition_of.get(node) for user in node.users):
            for leaf in tree_leaves(value):
                for expression in expressions_in(leaf):
                    crossing.update(expression.free_symbols)

    sources = SymbolSources(Reshapes(module))
    reads = []
    for symbol in sorted(crossing - sources.of_inputs.keys(), key=str):
        source = sources.get(symbol)
        if isinstance(source, Read) and partition_of.get(anchor_of(source)) != partition_of.get(first_node.get(symbol)):
            reads.append(source)
    return reads
