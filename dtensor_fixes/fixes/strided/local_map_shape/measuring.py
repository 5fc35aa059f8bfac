"""Finds the global shape of a sharded output of `local_map`, and remembers it, so that a warm call reads no device."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch._dispatch.python import no_python_dispatcher
from torch.distributed._functional_collectives import all_reduce
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, is_concrete_int, statically_known_true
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
    # For the outputs that have the symbolic size of an input on every rank. One graph serves all of their shapes.
    sources: dict[int, Sources] = dataclasses.field(default_factory=dict)


def global_shape(known: Measurements, position: int, output: DTensor, inputs: Sequence[DTensor]) -> torch.Size:
    sizes = [size for tensor in (*inputs, output._local_tensor) for size in tensor.shape]
    if has_free_unbacked_symbols(sizes):
        return output.shape
    if dist.get_backend(output.device_mesh.get_group(0)) == "fake":  # there is no other rank to ask
        return _shape_from(_find_sources(output, inputs, _is_equal_now), output, inputs) or output.shape
    if not any(isinstance(size, torch.SymInt) for size in sizes):
        return _measured_shape(known, position, output, inputs)

    if position not in known.sources:
        _measured_shape(known, position, output, inputs)
    if shape := _shape_from(known.sources.get(position), output, inputs):
        return shape
    for size in sizes:
        int(size)  # a guard, by which all ranks compile and measure again for another shape
    return _measured_shape(known, position, output, inputs)


def _find_sources(output: DTensor, inputs: Sequence[DTensor], is_same: Callable[[Any, Any], bool]) -> Sources | None:
    sources = {}
    for dim in {dim for dim in sharded_dims(output._spec) if dim is not None}:
        candidates = [
            (index, input_dim)
            for index, tensor in enumerate(inputs)
            for input_dim in sharded_dims(tensor._spec)
            if input_dim is not None and is_same(tensor._local_tensor.shape[input_dim], output._local_tensor.shape[dim])
        ]
        if not candidates:
            return None
        sources[dim] = candidates[0]
    return sources


def _is_equal_now(size: Any, other: Any) -> bool:
    return example_of([size]) == example_of([other])


def _is_same_symbol(size: Any, other: Any) -> bool:
    """Equal numbers can be a coincidence."""
    return not is_concrete_int(size) and statically_known_true(size == other)


def _shape_from(sources: Sources | None, output: DTensor, inputs: Sequence[DTensor]) -> torch.Size | None:
    """None unless this rank's local tensor is its shard of that shape."""
    if sources is None:
        return None
    shape = list(output._local_tensor.shape)
    for dim, (index, input_dim) in sources.items():
        shape[dim] = inputs[index].shape[input_dim]
    return torch.Size(shape) if local_shape(_spec_like(output, shape)) == list(output._local_tensor.shape) else None


def _measured_shape(known: Measurements, position: int, output: DTensor, inputs: Sequence[DTensor]) -> torch.Size:
    own_shape, dims = example_of(output._local_tensor.shape), sharded_dims(output._spec)
    whole_sizes = tuple(size for dim, size in enumerate(own_shape) if dim not in dims)
    layouts = tuple((tensor.device_mesh, tensor.placements, example_of(tensor.shape)) for tensor in inputs)
    key = position, output.placements, whole_sizes, layouts
    is_known = key in known.shapes and key not in known.varying
    if is_known and known.shapes[key][0] == own_shape:
        return known.shapes[key][1]
    sources = _find_sources(output, inputs, _is_same_symbol)
    # While tracing too, these collectives are real. The Python dispatcher would hold the GIL while it starts one, and
    # gloo's thread needs that to let go of the last.
    with _disable_current_modes(), no_python_dispatcher():
        # The other ranks' shapes may be the same as before, and then they do not come.
        what = "measuring an uneven output of local_map"
        meet_before_collective("local-map-shape", what, [output._spec], _WAY_OUT, every_time=is_known)
        shape = _add_up(output, own_shape)
        if (
            torch._guards.TracingContext.try_get()
            and _holds_on_all_ranks(sources is not None, output.device_mesh)
            and sources
        ):
            known.sources[position] = sources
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
    if shape != list(example_of(output.shape)):
        note_effect("local-map-shape", "local_map", f"a result with {output.placements} gets the shape {shape}")
    refuse_other_chunks(torch.empty(own_shape, device="meta"), _spec_like(output, shape), "local-map-shape: local_map")
    return torch.Size(shape)


def _holds_on_all_ranks(condition: bool, mesh: DeviceMesh) -> bool:
    votes = torch.tensor(int(condition), device=mesh.device_type)
    for mesh_dim in range(mesh.ndim):
        votes = all_reduce(votes, "min", (mesh, mesh_dim))
    return bool(votes)


def _spec_like(tensor: DTensor, shape: Sequence[Any]) -> DTensorSpec:
    return contiguous_spec(tensor.device_mesh, tensor.placements, shape, tensor.dtype)


def example_of(shape: Sequence[Any]) -> torch.Size:
    """The sizes of the call that is being compiled. Reading them adds no guard."""
    return torch.Size(int(size.node.hint) if isinstance(size, torch.SymInt) else size for size in shape)
