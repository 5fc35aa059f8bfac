from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule

from dtensor_fixes.patching.effects import note_effect
from fx_partition.split import split_graph

# Raise this whenever the same graph would be split into different pieces.
SPLITTER_VERSION = 2


def split_with_one_op_per_piece(graph: GraphModule, splitting_ops: list[str]) -> tuple[GraphModule, list[Any]]:
    return split_into_items(graph, splitting_ops, merge_consecutive=False, lazy=False)


def split_into_plain_modules(graph: GraphModule, splitting_ops: list[str]) -> tuple[GraphModule, list[Any]]:
    return split_into_items(graph, splitting_ops, lazy=False)


def split_into_lazy_modules(graph: GraphModule, splitting_ops: list[str]) -> tuple[GraphModule, list[Any]]:
    return split_into_items(graph, splitting_ops)


def split_with_tuple_returns(graph: GraphModule, splitting_ops: list[str]) -> tuple[GraphModule, list[Any]]:
    return split_into_items(graph, splitting_ops, tuple_return=torch.__version__ >= "2.12.0.dev")


def split_into_items(graph: GraphModule, splitting_ops: list[str], **options: bool) -> tuple[GraphModule, list[Any]]:
    from vllm.compilation.backends import SplitItem
    from vllm.compilation.partition_rules import should_split

    # vLLM decides what the names mean, so that a configuration is cut at the same ops as before.
    call_of_each_target = {node.target: node for node in graph.graph.nodes if node.op == "call_function"}
    ops = [target for target, node in call_of_each_target.items() if should_split(node, splitting_ops)]
    stitched, pieces = split_graph(graph, ops, **options)
    note_effect(
        "vllm-split-graph", "split_graph", f"the graph is cut into {len(pieces)} pieces by this package's splitter"
    )
    return stitched, [SplitItem(p.submod_name, p.graph_id, p.is_splitting_graph, p.graph) for p in pieces]


def splitter_key() -> str:
    """Name the splitter. vLLM's keys leave out torch's cache_key_tag, by which code patched at run time is known."""
    digest = hashlib.sha256(torch.compiler.config.cache_key_tag.encode()).hexdigest()
    return f"splitter_{SPLITTER_VERSION}_{digest[:10]}"


def with_splitter_factor(original: Callable[[], dict[str, object]]) -> Callable[[], dict[str, object]]:
    @functools.wraps(original)
    def compile_factors() -> dict[str, object]:
        return {**original(), "graph_splitter": splitter_key()}

    return compile_factors


def in_splitter_folder(original: Callable[..., None]) -> Callable[..., None]:
    """An explicit cache_dir is used without any key, so each splitter needs a folder of its own inside it."""

    @functools.wraps(original)
    def initialize_cache(self: Any, cache_dir: str, disable_cache: bool = False, prefix: str = "") -> None:
        # The path must still end in the prefix: compilers cut that off to find the folder that prefixes share.
        folder = os.path.join(cache_dir.removesuffix(prefix), splitter_key(), prefix)
        os.makedirs(folder, exist_ok=True)
        original(self, folder, disable_cache, prefix)

    return initialize_cache
