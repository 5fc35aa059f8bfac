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

# Batch norm updates these, though most of its ops do not say so in their schemas.
_RUNNING_STATISTICS = ("running_mean", "running_var")
_READING_STATISTICS = ("_backward", "_functional", "_no_training", "_no_update")


def written_tensors(op: torch._ops.OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments whose values the op changes, with lists unpacked."""
    return arguments_at(written_parameters(op, args), args, kwargs)


def arguments_at(parameters: list[tuple[int, str]], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    found: list[Any] = []
    for position, name in parameters:
        argument = args[position] if position < len(args) else kwargs.get(name)
        found += argument if isinstance(argument, (list, tuple)) else [argument]
    return [argument for argument in found if argument is not None]


def written_parameters(op: torch._ops.OpOverload, args: Sequence[Any]) -> list[tuple[int, str]]:
    """The position and the name of each."""
    declared, statistics, flag = _writes_of(op)
    return declared + statistics if flag is None or args[flag] else declared


@functools.cache
def _writes_of(op: torch._ops.OpOverload) -> tuple[list[tuple[int, str]], list[tuple[int, str]], int | None]:
    """What the schema declares, the statistics that it leaves out, and the position of the flag that they go by."""
    declared, statistics, flag = [], [], None
    updates_statistics = op.namespace == "aten" and not any(part in op._opname for part in _READING_STATISTICS)
    for position, argument in enumerate(op._schema.arguments if torch.Tag.inplace_view not in op.tags else ()):
        if argument.alias_info and argument.alias_info.is_write:
            declared.append((position, argument.name))
        elif updates_statistics and argument.name in _RUNNING_STATISTICS:
            statistics.append((position, argument.name))
        elif statistics and argument.name in ("training", "use_input_stats"):
            flag = position
    return declared, statistics, flag


@functools.cache
def writes_only_first_argument(name: str) -> bool:
    """By the op's full name, such as "aten::add_.Tensor", which is quicker to hash than the op."""
    operator, _, overload = name.partition(".")
    arguments = torch._C._get_schema(operator, overload).arguments
    return not any(argument.alias_info and argument.alias_info.is_write for argument in arguments[1:])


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
