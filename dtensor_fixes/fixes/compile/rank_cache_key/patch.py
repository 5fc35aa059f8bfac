import os
import sys
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.tracing import compiles_for_every_rank


def append_rank(original: str) -> str:
    return original + _rank_suffix()


def hash_rank_too(sha256_hash: Any) -> None:
    sha256_hash.update(_rank_suffix().encode())


def add_rank_to_details(self: Any, gm: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> None:
    # Tracing a DTensor writes this rank's offsets and groups into the graph.
    rank = _rank_compiled_for()
    if rank is not None and _uses_dtensors(gm, example_inputs):
        note_effect("rank-cache-key", "torch.compile", "a graph with DTensors is cached by rank")
        self.dtensor_rank = rank


def _rank_suffix() -> str:
    """A package is looked up before it is known whether it uses DTensors."""
    rank = _rank_compiled_for()
    if rank is None:
        return ""
    note_effect("rank-cache-key", "torch.compile", "precompiled code is looked up by rank")
    return f":rank {rank}"


def _rank_compiled_for() -> int | None:
    """This process's rank, or None if what it compiles serves the whole job."""
    if compiles_for_every_rank():
        return None
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank() if dist.get_world_size() > 1 else None
    # As a decorator, torch.compile looks a package up before the process group
    # exists. It must use the key that the package is saved under later.
    rank = os.environ.get("RANK", "")
    if rank.isdecimal() and os.environ.get("WORLD_SIZE") != "1":
        return int(rank)
    return None


def _uses_dtensors(gm: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> bool:
    # A graph with plain inputs can still make one, with from_local.
    values = list(example_inputs)
    for module in gm.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                values += [node.meta.get("example_value"), node.meta.get("val")]
    return any(map(_holds_dtensor, tree_leaves(values)))


def _holds_dtensor(value: Any) -> bool:
    api = sys.modules.get("torch.distributed.tensor")
    if api is None or not is_traceable_wrapper_subclass(value):
        return False
    inner = (getattr(value, name) for name in value.__tensor_flatten__()[0])
    return isinstance(value, api.DTensor) or any(map(_holds_dtensor, inner))
