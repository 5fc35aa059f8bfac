"""Finds the global shape of a sharded output of `local_map`, and remembers it, so that a warm call reads no device."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import all_reduce
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.utils._python_dispatch import _disable_current_modes

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.chunk_check import refuse_other_chunks
from dtensor_fixes.sharding.meeting import meet_before_collective
from dtensor_fixes.sharding.plans import contiguous_spec
from dtensor_fixes.sharding.shard_sizes import local_shape, sharded_dims

# For each sharded dimension of an output, the input and the dimension that it is as long as.
Sources = dict[int, tuple[int, int]]

_MOST_SHAPES = 4096
_WAY_OUT = "If sizes depend on data, call to_local() and from_local(shape=...) in the place of local_map."


@dataclasses.dataclass
class Measurements:
    """Of one function. The keys hold only what all ranks share, so that they all find a key, or none does."""

    # The local and the global shape.
    shapes: dict[object, tuple[torch.Size, torch.Size]] = dataclasses.field(default_factory=dict)
    # The keys whose shapes have changed all the same, and that are measured on every call.
    varying: set[object] = dataclasses.field(default_factory=set)
    # For the outputs that were found to be as long as an input. In a graph they keep its symbolic size.
    sources: dict[int, Sources] = dataclasses.field(default_factory=dict)


def global_shape(known: Measurements, position: int, output: DTensor, inputs: Sequence[DTensor]) -> torch.Size:
    sizes = [size for tensor in (*inputs, output._local_tensor) for size in tensor.shape]
    if has_free_unbacked_symbols(sizes):
        return output.shape
    if dist.get_backend(output.device_mesh.get_group(0)) == "fake":  # there is no other rank to ask
        return _shape_from(_find_sources(output, inputs, None), output, inputs) or output.shape
    if not any(isinstance(size, torch.SymInt) for size in sizes):
        return _measured_shape(known, position, output, inputs)

    if shape := _shape_from(known.sources.get(position), output, inputs):
        return shape
    measured = _measured_shape(known, position, output, inputs)
    if sources := _find_sources(output, inputs, measured):
        known.sources[position] = sources
        return _shape_from(sources, output, inputs) or measured
    for size in sizes:
        int(size)  # a guard, by which all ranks compile and measure again for another shape
    return measured


def _find_sources(output: DTensor, inputs: Sequence[DTensor], measured: torch.Size | None) -> Sources | None:
    own_shape, sources = _example(output._local_tensor.shape), {}
    all_dims = [(index, dim) for index, tensor in enumerate(inputs) for dim in range(tensor.ndim)]
    candidates = [(index, dim) for index, dim in all_dims if dim in sharded_dims(inputs[index]._spec)]
    if measured is not None:
        candidates += all_dims  # an input may have been redistributed
    for dim in {dim for dim in sharded_dims(output._spec) if dim is not None}:
        for index, input_dim in candidates:
            length = _example(inputs[index].shape)[input_dim]
            fits = local_shape(_spec_like(output, [length] * output.ndim))[dim] == own_shape[dim]
            if fits and (measured is None or measured[dim] == length):
                sources[dim] = index, input_dim
                break
        else:
            return None
    return sources


def _shape_from(sources: Sources | None, output: DTensor, inputs: Sequence[DTensor]) -> torch.Size | None:
    """None unless this rank's local tensor is its shard of that shape."""
    if sources is None:
        return None
    shape = list(output._local_tensor.shape)
    for dim, (index, input_dim) in sources.items():
        shape[dim] = inputs[index].shape[input_dim]
    return torch.Size(shape) if local_shape(_spec_like(output, shape)) == list(output._local_tensor.shape) else None


def _measured_shape(known: Measurements, position: int, output: DTensor, inputs: Sequence[DTensor]) -> torch.Size:
    own_shape, dims = _example(output._local_tensor.shape), sharded_dims(output._spec)
    whole_sizes = tuple(size for dim, size in enumerate(own_shape) if dim not in dims)
    layouts = tuple((tensor.device_mesh, tensor.placements, _example(tensor.shape)) for tensor in inputs)
    key = position, output.placements, whole_sizes, layouts
    is_known = key in known.shapes and key not in known.varying
    if is_known and known.shapes[key][0] == own_shape:
        return known.shapes[key][1]
    with _disable_current_modes():
        # The other ranks' shapes may be the same as before, and then they do not come.
        what = "measuring an uneven output of local_map"
        meet_before_collective("local-map-shape", what, [output._spec], _WAY_OUT, every_time=is_known)
        shape = _add_up(output, own_shape)
    if is_known:
        known.varying.add(key)
    if len(known.shapes) >= _MOST_SHAPES:
        known.shapes.clear()
    known.shapes[key] = own_shape, shape
    return shape


def _add_up(output: DTensor, own_shape: torch.Size) -> torch.Size:
    mesh, shape = output.device_mesh, list(own_shape)
    for mesh_dim, dim in enumerate(sharded_dims(output._spec)):
        if dim is not None:
            shape[dim] = int(all_reduce(torch.tensor(shape[dim], device=mesh.device_type), "sum", (mesh, mesh_dim)))
    if shape != list(_example(output.shape)):
        note_effect("local-map-shape", "local_map", f"a result with {output.placements} gets the shape {shape}")
    refuse_other_chunks(torch.empty(own_shape, device="meta"), _spec_like(output, shape), "local-map-shape: local_map")
    return torch.Size(shape)


def _spec_like(tensor: DTensor, shape: Sequence[Any]) -> DTensorSpec:
    return contiguous_spec(tensor.device_mesh, tensor.placements, shape, tensor.dtype)


def _example(shape: Sequence[Any]) -> torch.Size:
    """The sizes of the call that is being compiled. Reading them adds no guard."""
    return torch.Size(int(size.node.hint) if isinstance(size, torch.SymInt) else size for size in shape)
