import functools
import hashlib
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.tracing import compiles_for_every_rank


def with_rank_in_source_id(original: Callable[..., str]) -> Callable[..., str]:
    """A package is looked up before anything says whether its function uses DTensors."""

    @functools.wraps(original)
    def source_id_from_fn(fn: Callable[..., Any]) -> str:
        source_id = original(fn)
        rank = _rank_in_job()
        if rank is None or compiles_for_every_rank():
            return source_id
        note_effect("rank-cache-key", "torch.compile", "precompiled code is looked up by rank")
        return hashlib.sha256(f"{source_id}:rank {rank}".encode()).hexdigest()

    return source_id_from_fn


def with_rank_in_details(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def __init__(self: Any, gm: torch.fx.GraphModule, example_inputs: Sequence[Any], *args: Any, **kwargs: Any) -> None:
        original(self, gm, example_inputs, *args, **kwargs)
        rank = _rank_in_job()
        if rank is not None and not compiles_for_every_rank() and _uses_dtensors(gm, example_inputs):
            note_effect("rank-cache-key", "torch.compile", "a graph with DTensors is cached by rank")
            self.dtensor_rank = rank  # Every attribute goes into the key.

    return __init__


def _rank_in_job() -> int | None:
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank() if dist.get_world_size() > 1 else None
    # A decorator runs before the process group exists, and has to find what is saved once it does.
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() and os.environ.get("WORLD_SIZE") != "1" else None


def _uses_dtensors(gm: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> bool:
    """A graph with plain inputs can still make one, with `from_local`."""
    graphs = [module.graph for module in gm.modules() if isinstance(module, torch.fx.GraphModule)]
    values = [node.meta.get(key) for graph in graphs for node in graph.nodes for key in ("example_value", "val")]
    return any(map(_holds_dtensor, tree_leaves([list(example_inputs), values])))


def _holds_dtensor(value: object) -> bool:
    if not is_traceable_wrapper_subclass(value) or (api := sys.modules.get("torch.distributed.tensor")) is None:
        return False
    inner = (getattr(value, name) for name in value.__tensor_flatten__()[0])  # type: ignore[attr-defined]
    return isinstance(value, api.DTensor) or any(map(_holds_dtensor, inner))
