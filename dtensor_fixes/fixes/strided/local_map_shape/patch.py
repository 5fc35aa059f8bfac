import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._prims_common import make_contiguous_strides_for
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor.placement_types import Shard, _StridedShard
from torch.fx.experimental.symbolic_shapes import guard_or_false
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from dtensor_fixes.fixes.strided.local_map_shape.measuring import Measurements, example_of, global_shape

# By function, or by the object whose method it is.
_of_eager_calls = WeakIdKeyDictionary()
# By the lines that Dynamo was reading, and the function's code.
_of_compiled_calls: dict[str, Measurements] = {}


def measure_uneven_outputs(
    func: Callable[..., Any],
    flat_args: list[Any],
    kwargs: dict[str, Any],
    in_placements: Sequence[Any] | None,
    flat_dist_out: list[Any],
) -> None:
    # from_local assumes even shards. Finding the true shape takes collectives, so only uneven inputs pay for it.
    if any(_is_sharded(output) for output in flat_dist_out) and _has_uneven_input(flat_args, in_placements):
        flat_dist_out = _with_true_shapes(func, flat_args, kwargs, flat_dist_out)


# Dynamo reads the functions from here to `_with_true_shapes`.


def _is_sharded(value: object) -> bool:
    return isinstance(value, DTensor) and any(isinstance(own, (Shard, _StridedShard)) for own in value.placements)


def _has_uneven_input(args: list[Any], in_placements: Sequence[Any] | None) -> bool:
    """As the local function gets them, which is after any redistribution to `in_placements`."""
    for position, arg in enumerate(args):
        if not isinstance(arg, DTensor):
            continue
        sizes = list(arg.shape)
        for mesh_dim, placement in enumerate(arg.placements if in_placements is None else in_placements[position]):
            if isinstance(placement, (Shard, _StridedShard)):
                ranks = arg.device_mesh.size(mesh_dim)
                factor = placement.split_factor if isinstance(placement, _StridedShard) else 1
                if guard_or_false(sizes[placement.dim] % (ranks * factor) != 0):
                    return True
                sizes[placement.dim] //= ranks
    return False


def _with_true_shapes(
    func: Callable[..., Any], args: list[Any], kwargs: dict[str, Any], outputs: list[Any]
) -> list[Any]:
    inputs = [arg for arg in args if isinstance(arg, DTensor)]
    results = []
    for position, output in enumerate(outputs):
        if not _is_sharded(output):
            results.append(output)
        elif torch.compiler.is_dynamo_compiling():
            site = _traced_site(func.__code__ if hasattr(func, "__code__") else None)
            results.append(_with_true_shape_in_graph(site, position, output, *inputs))
        elif any(type(arg) is int for arg in (*args, *tree_leaves(kwargs))):
            # A number can change an output's size on some ranks only, which the others would not notice.
            results.append(_with_true_shape(Measurements(), position, output, inputs))
        else:
            results.append(_with_true_shape(_measurements_of(func), position, output, inputs))
    return results


@torch.compiler.assume_constant_result
def _traced_site(code: object) -> str:
    lines = [(frame.filename, frame.lineno) for frame in torch._guards.TracingContext.extract_stack()]
    return str(hash((code, *lines)))


@torch.compiler.allow_in_graph
def _with_true_shape_in_graph(site: str, position: int, output: DTensor, *inputs: DTensor) -> DTensor:
    """Dynamo runs this on fake tensors, and that is when the ranks measure. Only `from_local` gets into the graph."""
    return _with_true_shape(_of_compiled_calls.setdefault(site, Measurements()), position, output, inputs)


def _measurements_of(func: Callable[..., Any]) -> Measurements:
    """A bound method is made anew each time that it is looked up."""
    owner, method = (func.__self__, func.__func__) if inspect.ismethod(func) else (func, None)
    if not type(owner).__weakrefoffset__:
        return Measurements()
    return _of_eager_calls.setdefault(owner, {}).setdefault(method, Measurements())


def _with_true_shape(measurements: Measurements, position: int, output: DTensor, inputs: Sequence[DTensor]) -> DTensor:
    if output.device_mesh.get_coordinate() is None:
        return output
    shape = global_shape(measurements, position, output, inputs)
    if example_of(shape) == example_of(output.shape):
        return output
    # The dimensions lie in the order in which they do in the local tensor.
    order = sorted(range(output.ndim), key=example_of(output.stride()).__getitem__, reverse=True)
    strides = make_contiguous_strides_for([shape[dim] for dim in order])
    stride = tuple(strides[order.index(dim)] for dim in range(output.ndim))
    return DTensor.from_local(output.to_local(), output.device_mesh, output.placements, shape=shape, stride=stride)
