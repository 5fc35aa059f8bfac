"""What this rank holds of a tensor, and where that lies in the full one."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from dtensor_fixes.comparing.folder import Split
from dtensor_fixes.sharding.claimed_layout import layout_of
from dtensor_fixes.sharding.partials import LINEAR_REDUCTIONS


class CannotRecord(Exception):
    """The message is the reason that the user is given."""


class Box(NamedTuple):
    """A rectangular part of a shard."""

    # Of its first element, in the full tensor and in the local one.
    offsets: tuple[int, ...]
    local_offsets: tuple[int, ...]
    shape: tuple[int, ...]


class Shard(NamedTuple):
    local: torch.Tensor
    # Of the full tensor.
    shape: tuple[int, ...]
    boxes: tuple[Box, ...]
    # None for a plain tensor, of which each rank has a whole copy.
    split: Split | None = None
    is_partial: bool = False
    # What a term counts for in its pending reduction.
    weight: float = 1.0

    def part(self, box: Box) -> torch.Tensor:
        part = self.local
        if not part.is_sparse and part.shape == box.shape:
            return part
        for dim, (start, length) in enumerate(zip(box.local_offsets, box.shape)):
            if length != part.size(dim):
                part = part.narrow_copy(dim, start, length) if part.is_sparse else part.narrow(dim, start, length)
        return part.to_dense() if part.is_sparse else part


def is_outside_mesh(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, DTensor) and tensor.device_mesh.get_coordinate() is None


def shard_of(tensor: torch.Tensor) -> Shard:
    if getattr(tensor, "_fsdp_flattened", False) or getattr(tensor, "_is_flat_param", False):
        raise CannotRecord("FSDP1 has flattened it; only `fully_shard` says which elements a rank holds")
    if tensor.is_quantized or "float4" in str(tensor.dtype):
        raise CannotRecord("it is quantized")
    if torch.nn.parameter.is_lazy(tensor):
        raise CannotRecord("its module is lazy, and has not run yet")
    if isinstance(tensor, DTensor):
        shard = _shard_of_dtensor(tensor)
    else:
        shape, origin = tuple(tensor.shape), (0,) * tensor.ndim
        shard = Shard(_plain(tensor), shape, (Box(origin, origin, shape),))
    # Reading it would crash the process.
    if not shard.local.is_sparse and shard.local.numel() and not shard.local.untyped_storage().nbytes():
        raise CannotRecord("its memory has been freed; was the optimizer made while FSDP had gathered the model?")
    if shard.local.is_complex():
        boxes = tuple(Box((*box.offsets, 0), (*box.local_offsets, 0), (*box.shape, 2)) for box in shard.boxes)
        local = torch.view_as_real(shard.local.resolve_conj())
        return shard._replace(local=local, shape=(*shard.shape, 2), boxes=boxes)
    return shard


def tiles(boxes: Sequence[Box], most_elements: int, longest_side: float = math.inf) -> Iterator[Box]:
    """The boxes in parts, so that the memory needed for one does not depend on the size of the tensor."""
    for box in boxes:
        if 0 in box.shape:
            continue
        tile_shape = _tile_shape(box.shape, most_elements, longest_side)
        if tile_shape == box.shape:
            yield box
            continue
        for starts in itertools.product(*(range(0, size, length) for size, length in zip(box.shape, tile_shape))):
            yield Box(
                tuple(offset + start for offset, start in zip(box.offsets, starts)),
                tuple(offset + start for offset, start in zip(box.local_offsets, starts)),
                tuple(min(length, size - start) for length, size, start in zip(tile_shape, box.shape, starts)),
            )


@functools.lru_cache(maxsize=1024)
def _tile_shape(shape: tuple[int, ...], most_elements: int, longest_side: float) -> tuple[int, ...]:
    sizes = list(shape)
    while math.prod(sizes) > most_elements or max(sizes, default=0) > longest_side:
        longest = sizes.index(max(sizes))
        sizes[longest] = math.ceil(sizes[longest] / 2)
    return tuple(sizes)


def _shard_of_dtensor(tensor: DTensor) -> Shard:
    mesh, local = tensor.device_mesh, _plain(tensor._local_tensor)
    layout, coordinate = layout_of(tensor, mesh), mesh.get_coordinate()
    expected = layout.local_shape(coordinate)
    # Torch is loose about the shape of a shard with no elements.
    if local.shape != expected and (local.numel() or math.prod(expected)):
        raise CannotRecord(f"a rank's shard does not have the shape that its placements, {layout.label}, give it")
    boxes = []
    for in_full, in_local in layout.boxes(coordinate):
        offsets, local_offsets = tuple(edge.start for edge in in_full), tuple(edge.start for edge in in_local)
        boxes.append(Box(offsets, local_offsets, tuple(edge.stop - edge.start for edge in in_full)))

    first_coordinate, parts, weight = list(coordinate), 1, 1.0
    for mesh_dim, (placement, reduction) in enumerate(zip(layout.placements, layout.reductions)):
        if reduction is not None and reduction not in LINEAR_REDUCTIONS:
            raise CannotRecord(f"a {reduction} is pending on it, and sketches can only be added up")
        if reduction == "avg":
            weight /= layout.mesh_shape[mesh_dim]
        if not placement.is_replicate():
            first_coordinate[mesh_dim] = 0
            parts *= layout.mesh_shape[mesh_dim]
    split = Split(int(mesh.mesh[tuple(first_coordinate)]), parts)
    return Shard(local, layout.shape, tuple(boxes), split, any(layout.reductions), weight)


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    if type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided and not tensor.is_meta:
        return tensor
    if isinstance(tensor, AsyncCollectiveTensor):
        tensor = tensor.trigger_wait()
    if is_traceable_wrapper_subclass(tensor):
        # Such as the weights of float8 training, which keep their values in the one tensor inside.
        inner = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
        inner = [part for part in inner if part.shape == tensor.shape and part.dtype == tensor.dtype]
        if len(inner) == 1:
            return _plain(inner[0])
    if tensor.is_meta:
        raise CannotRecord("it is on the meta device, and has no values")
    if torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
        raise CannotRecord(f"it is a {type(tensor).__name__}, whose values cannot be read as a plain tensor's")
    if tensor.layout not in (torch.strided, torch.sparse_coo):
        raise CannotRecord(f"it has the layout {tensor.layout}")
    return tensor
