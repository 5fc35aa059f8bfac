import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.fsdp._fully_shard._fsdp_state import FSDPState
from torch.utils._pytree import tree_leaves

from dtensor_fixes.fixes.fsdp.view_output_hook.patch import _is_computed_by
from dtensor_fixes.patching.effects import note_effect


def add_to_flat_outputs(self: Any, output: Any, flat_outputs: list[Any]) -> None:
    if not torch.compiler.is_compiling():
        flat_outputs += _overlooked_outputs(self, output, flat_outputs)


def add_to_tensors(self: Any, output: Any, tensors: tuple[torch.Tensor, ...]) -> None:
    tensors += tuple(_overlooked_outputs(self, output, tensors))


def _overlooked_outputs(state: FSDPState, output: object, found: Sequence[object]) -> list[torch.Tensor]:
    """The tensors in `output`, but not in `found`, that the unit has computed."""
    overlooked = []
    # Holding the objects keeps their ids from being used again.
    seen: dict[int, object] = {id(leaf): leaf for leaf in found if isinstance(leaf, torch.Tensor)}
    unvisited = [output]
    while unvisited:
        value = unvisited.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if not isinstance(value, torch.Tensor):
            unvisited.extend(_contents_of(value))
        elif _is_computed_by(state, value):
            note_effect("nested-output-hook", "forward", f"a tensor in a {type(output).__name__} gets the unit's hook")
            overlooked.append(value)
    return overlooked


def _contents_of(value: object) -> list[object]:
    """The direct children of a dataclass, a container or a pytree node."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, (list, tuple)):
        return list(value)
    return tree_leaves(value, is_leaf=lambda child: child is not value)
