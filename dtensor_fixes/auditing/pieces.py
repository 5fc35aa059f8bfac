"""Gathers what each rank holds of some tensors, and puts the full tensors together.

None of this goes through DTensor's redistribution, which is among the things under audit. All the tensors of a call
travel as bytes in one buffer, whose size follows from the layouts alone: ranks agree on it whatever they really hold.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from dtensor_fixes.auditing.rendezvous import is_fake
from dtensor_fixes.auditing.result import CannotCheck
from dtensor_fixes.auditing.tolerance import largest_difference, replica_tolerance, widened
from dtensor_fixes.sharding.claimed_layout import Layout, largest_shard, layout_of
from dtensor_fixes.sharding.partials import is_masked

# Before each tensor comes a text that is blank unless the local tensor is not what the layout says.
_NOTE_BYTES = 128
_ALIGNMENT = 16

_COMBINERS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "max": torch.maximum,
    "min": torch.minimum,
    "product": torch.mul,
    "band": torch.bitwise_and,
    "bor": torch.bitwise_or,
    "bxor": torch.bitwise_xor,
}


class Piece(NamedTuple):
    """This rank's part of a tensor, as it was at one moment."""

    layout: Layout
    local: torch.Tensor


class Whole(NamedTuple):
    layout: Layout
    # None if a rank's local tensor does not fit, which `misfit` then describes.
    value: torch.Tensor | None
    misfit: str = ""
    # By how much ranks differ that claim to hold the same, if that is more than rounding.
    disagreement: float = 0.0
    # For a pending reduction, the size of the terms, which bounds the rounding in it.
    magnitude: torch.Tensor | None = None


def local_of(tensor: torch.Tensor) -> torch.Tensor:
    """The plain tensor inside. It may still be waiting for a collective."""
    local = tensor._local_tensor if isinstance(tensor, DTensor) else tensor
    return local.elem if isinstance(local, AsyncCollectiveTensor) else local


def take_piece(tensor: torch.Tensor, mesh: DeviceMesh) -> Piece:
    local = tensor._local_tensor if isinstance(tensor, DTensor) else tensor
    if isinstance(local, AsyncCollectiveTensor):
        local = local.trigger_wait()
    if type(local) not in (torch.Tensor, torch.nn.Parameter) or local.layout != torch.strided:
        raise CannotCheck(f"a local tensor is a {type(local).__name__} with layout {local.layout}, not a plain one")
    local = local.detach().clone(memory_format=torch.contiguous_format)
    for placement in filter(is_masked, getattr(tensor, "placements", ())):
        if (mask := placement.mask_buffer.data) is None:
            continue  # It has been applied.
        if mask.shape != local.shape[: mask.ndim]:
            raise CannotCheck("the mask of a lookup in a sharded table no longer fits its tensor")
        local[mask] = 0
    return Piece(layout_of(tensor, mesh), local)


def bytes_gathered(layouts: Sequence[Layout]) -> int:
    return sum(largest_shard(each) * each.dtype.itemsize * math.prod(each.mesh_shape) for each in layouts)


def gather(pieces: Sequence[Piece], mesh: DeviceMesh) -> list[Whole]:
    """A collective over the mesh."""
    if is_fake(mesh) and not all(piece.layout.is_replicated for piece in pieces):
        raise CannotCheck("the process group is fake, so the other ranks' shards do not exist")
    slots = [_pack(piece, mesh) for piece in pieces]
    gathered = torch.cat(slots)
    for mesh_dim in reversed(range(mesh.ndim)):
        mine, gathered = gathered, gathered.expand(mesh.size(mesh_dim), *gathered.shape).clone()
        if mesh.size(mesh_dim) > 1 and not is_fake(mesh):
            group, rows = mesh.get_group(mesh_dim), gathered.unbind()
            # A group sorts its ranks, and a mesh need not.
            ranks = _ranks_along(mesh, mesh_dim)
            dist.all_gather([rows[ranks.index(rank)] for rank in dist.get_process_group_ranks(group)], mine, group)
    parts = gathered.split([len(slot) for slot in slots], dim=-1)
    return [_assemble(piece, part, mesh) for piece, part in zip(pieces, parts)]


def _ranks_along(mesh: DeviceMesh, mesh_dim: int) -> list[int]:
    line = [slice(None) if n == mesh_dim else index for n, index in enumerate(mesh.get_coordinate())]
    return mesh.mesh[tuple(line)].tolist()


def _pack(piece: Piece, mesh: DeviceMesh) -> torch.Tensor:
    layout, local = piece
    size = math.ceil(largest_shard(layout) * layout.dtype.itemsize / _ALIGNMENT) * _ALIGNMENT
    slot = torch.zeros(_NOTE_BYTES + size, dtype=torch.uint8, device=mesh.device_type)
    expected = layout.local_shape(mesh.get_coordinate())
    if any(cut.dim >= len(layout.shape) for cut in layout.cuts):
        note = "is sharded on a dimension that it lacks"
    elif local.dtype != layout.dtype:
        note = f"claims to be {layout.dtype} but is {local.dtype}"
    # Torch is loose about the shape of a shard with no elements.
    elif local.shape != expected and (local.numel() or math.prod(expected)):
        note = f"has the local shape {tuple(local.shape)}, not {expected},"
    else:
        data = local.flatten().view(torch.uint8) if local.numel() else slot[:0]
        slot[_NOTE_BYTES : _NOTE_BYTES + len(data)] = data
        return slot
    text = list(note.encode()[:_NOTE_BYTES])
    slot[: len(text)] = slot.new_tensor(text)
    return slot


def _assemble(piece: Piece, slots: torch.Tensor, mesh: DeviceMesh) -> Whole:
    """`slots` has the shape of the mesh, and then one rank's bytes."""
    layout, notes = piece.layout, slots[..., :_NOTE_BYTES]
    if notes.any():
        coordinate = tuple(notes[..., 0].nonzero()[0].tolist())
        note = bytes(notes[coordinate].tolist()).rstrip(b"\0").decode()
        return Whole(layout, None, f"{note} on rank {int(mesh.mesh[coordinate])}")

    shards = slots[..., _NOTE_BYTES:]
    shards = shards.view(layout.dtype) if shards.numel() else torch.empty_like(shards, dtype=layout.dtype)
    shards, magnitudes = shards.to(piece.local.device), None
    if any(layout.reductions):
        shards, magnitudes = _reduce_pending(shards, layout)
    first = shards[tuple(slice(None if n in {cut.mesh_dim for cut in layout.cuts} else 1) for n in range(mesh.ndim))]
    disagreement = 0.0 if first.shape == shards.shape else largest_difference(shards, first.expand_as(shards))
    if disagreement and disagreement <= replica_tolerance(shards if magnitudes is None else magnitudes, layout.dtype):
        disagreement = 0.0
    magnitude = None if magnitudes is None else _join(magnitudes, layout)
    return Whole(layout, _join(first, layout), "", disagreement, magnitude)


def _reduce_pending(shards: torch.Tensor, layout: Layout) -> tuple[torch.Tensor, torch.Tensor | None]:
    shards = widened(shards)
    magnitudes = shards.abs() if shards.is_floating_point() or shards.is_complex() else None
    for mesh_dim, reduction in enumerate(layout.reductions):
        if reduction is not None:
            shards = _reduce(shards, mesh_dim, reduction)
            if magnitudes is not None:
                magnitudes = _reduce(magnitudes, mesh_dim, reduction) if reduction in ("sum", "avg") else shards.abs()
    return shards.to(layout.dtype), magnitudes


def _reduce(terms: torch.Tensor, dim: int, reduction: str) -> torch.Tensor:
    if reduction in _COMBINERS:
        return functools.reduce(_COMBINERS[reduction], terms.split(1, dim))
    if reduction.endswith("-norm"):
        return torch.linalg.vector_norm(terms, float(reduction.removesuffix("-norm")), dim, keepdim=True)
    if reduction not in ("sum", "avg"):
        raise CannotCheck(f"the audit does not know the reduction {reduction!r}")
    total = terms.sum(dim, keepdim=True)
    return total if reduction == "sum" else total / terms.size(dim)


def _join(shards: torch.Tensor, layout: Layout) -> torch.Tensor:
    """The full tensor. Its dimensions lie in memory as the DTensor says, so that the same views of it exist."""
    model = torch.empty_strided(layout.shape, layout.stride, device="meta")
    full = torch.empty_like(model, dtype=shards.dtype, device=shards.device)
    for coordinate in layout.shard_coordinates():
        shape = layout.local_shape(coordinate)
        local = shards[coordinate][: math.prod(shape)].view(shape)
        for in_full, in_local in layout.boxes(coordinate):
            full[in_full] = local[in_local]
    return full
