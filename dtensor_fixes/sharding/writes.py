"""Which tensors an op writes to, and how a result gets back into the placements of its destination."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._redistribute import redistribute_local_tensor
from torch.distributed.tensor.placement_types import Replicate

from dtensor_fixes.sharding.partials import on_first_rank, pending_reduction
from dtensor_fixes.sharding.plans import with_placement


def written_tensors(op: torch._ops.OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments whose values the op changes, with lists unpacked."""
    written: list[Any] = []
    for position, name in _written_parameters(op):
        argument = args[position] if position < len(args) else kwargs.get(name)
        written += argument if isinstance(argument, (list, tuple)) else [argument]
    return [each for each in written if each is not None]


@functools.cache
def _written_parameters(op: torch._ops.OpOverload) -> list[tuple[int, str]]:
    if torch.Tag.inplace_view in op.tags:
        return []
    parameters = enumerate(op._schema.arguments)
    return [(position, each.name) for position, each in parameters if each.alias_info and each.alias_info.is_write]


def out_of_place_variant(op: torch._ops.OpOverload) -> torch._ops.OpOverload | None:
    """Such as aten.cumsum.default for aten.cumsum_.default. Overloads are matched by their arguments, not by name."""

    def parameters(overload: torch._ops.OpOverload) -> list[tuple[str, str]]:
        return [(each.name, str(each.type)) for each in overload._schema.arguments]

    packet = getattr(getattr(torch.ops, op.namespace), op._opname.removesuffix("_"), None)
    overloads = [getattr(packet, name) for name in packet.overloads()] if packet is not None else []
    return next((each for each in overloads if parameters(each) == parameters(op)), None)


def into_placements(local: torch.Tensor, current: DTensorSpec, target: DTensorSpec) -> torch.Tensor:
    """Redistributes to `target`, whichever Partial placements it has: torch only knows how to split some."""
    pairs = enumerate(zip(current.placements, target.placements))
    to_split = [mesh_dim for mesh_dim, (before, after) in pairs if after.is_partial() and before != after]
    whole = functools.reduce(lambda spec, mesh_dim: with_placement(spec, mesh_dim, Replicate()), to_split, target)
    if current.placements != whole.placements:
        local = redistribute_local_tensor(local, current, whole)
    for mesh_dim in to_split:
        placement = target.placements[mesh_dim]
        reduction = pending_reduction(placement)
        if reduction in ("sum", "bxor", "product"):
            local = on_first_rank(local, target.mesh, mesh_dim, elsewhere=int(reduction == "product"))
        elif reduction and reduction.endswith("-norm"):
            local = placement._partition_value(local, target.mesh, mesh_dim)
    return local
