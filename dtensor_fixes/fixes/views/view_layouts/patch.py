import itertools
import math

from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset
from torch.fx.experimental.symbolic_shapes import statically_known_true

from dtensor_fixes.fixes.views.view_layouts.digits import digit_strides, placements_after_reshape
from dtensor_fixes.geometry import Integer, depends_on_data, shard_runs, size_and_first_index
from dtensor_fixes.sharding.plans import Plan, plans_of, with_args, with_placements
from dtensor_fixes.sharding.shard_sizes import sharded_dim
from dtensor_fixes.sharding.strided_layout import cuts_at, has_interleaved_cut, mesh_cuts, split_factor_of


def with_exact_placements(schema: OpSchema, sharding: OutputSharding) -> OutputSharding:
    """Keeps a view that needs no communication a true alias."""
    for plan in plans_of(schema, sharding):
        [given], [used], [result] = plan.given, plan.used, plan.outputs
        if not all(isinstance(size, int) for size in (*given.shape, *result.shape)):
            continue  # a split factor is an int, so the review gathers instead
        is_misplaced = any(moves_elements(plan, mesh_dim) for mesh_dim in range(given.mesh.ndim))
        if is_misplaced and given == used and (placements := placements_after_reshape(given, result.shape)):
            local_shape, _ = compute_local_shape_and_global_offset(result.shape, result.mesh, placements)
            return OutputSharding(
                with_placements(result, placements),
                with_args(schema, (given, local_shape)),
                needs_redistribute=True,
                use_val_from_redistribute_schema=True,
            )
    return sharding


def moves_elements(plan: Plan, mesh_dim: int) -> bool:
    """Whether a rank would hold other elements after a reshape than before it, though nothing is sent."""
    before, after = plan.used[0], plan.outputs[0]
    if not _is_reshaped(before, after, mesh_dim) or before.tensor_meta.dtype != after.tensor_meta.dtype:
        return False
    if any(depends_on_data(size) for size in (*before.shape, *after.shape)) or 0 in before.shape:
        return False
    strides_before, strides_after = digit_strides(before), digit_strides(after)
    if strides_before is not None and strides_after is not None:
        return bool(strides_before[mesh_dim] != strides_after.get(mesh_dim))

    # Uneven shards have no period, so every rank counts. Each is blamed on the last mesh dimension that it moves along.
    ranks = [range(1)] * before.mesh.ndim
    for earlier in range(mesh_dim):
        if _is_reshaped(before, after, earlier):
            ranks[earlier] = range(before.mesh.size(earlier))
    ranks[mesh_dim] = range(1, before.mesh.size(mesh_dim))
    held = _flat_runs if _is_interleaved(before) or _is_interleaved(after) else _start_and_count
    return any(held(before, list(at)) != held(after, list(at)) for at in itertools.product(*ranks))


def _is_reshaped(before: DTensorSpec, after: DTensorSpec, mesh_dim: int) -> bool:
    """Whether the mesh dimension cuts a tensor dimension that does not come through whole. This adds no guard."""
    dim_before, dim_after = sharded_dim(before, mesh_dim), sharded_dim(after, mesh_dim)
    if dim_before is None or before.mesh.size(mesh_dim) == 1:
        return False
    if dim_after is None:
        return True
    pairs = zip(_signature(before, dim_before), _signature(after, dim_after))
    return not all(statically_known_true(own == other) for own, other in pairs)


def _signature(spec: DTensorSpec, dim: int) -> list[Integer]:
    """The length of `dim`, its row-major stride, and for each mesh dimension its split factor there, or else 0."""
    factors = [0] * spec.mesh.ndim
    for mesh_dim, placement in enumerate(spec.placements):
        if sharded_dim(spec, mesh_dim) == dim:
            factors[mesh_dim] = split_factor_of(placement)
    return [spec.shape[dim], math.prod(spec.shape[dim + 1 :]), *factors]


def _is_interleaved(spec: DTensorSpec) -> bool:
    return has_interleaved_cut(mesh_cuts(spec.placements, spec.mesh.shape, spec.ndim))


def _flat_runs(spec: DTensorSpec, coordinate: list[int]) -> list[int]:
    """The row-major indices at which the stretches that the rank at `coordinate` holds begin and end."""
    cuts_by_dim = mesh_cuts(spec.placements, spec.mesh.shape, spec.ndim)
    runs = [(0, 1)]
    for dim, size in enumerate(map(int, spec.shape)):
        if dim in cuts_by_dim:
            own = shard_runs(size, cuts_at(cuts_by_dim[dim], spec.mesh.shape, coordinate))
            runs = [(row * size + at, n) for start, rows in runs for row in range(start, start + rows) for at, n in own]
        else:
            runs = [(start * size, rows * size) for start, rows in runs]
    # Where one run ends and the next begins there is no edge.
    return sorted({start for start, n in runs if n} ^ {start + n for start, n in runs if n})


def _start_and_count(spec: DTensorSpec, coordinate: list[int]) -> tuple[Integer, Integer]:
    """The row-major index of the first element that the rank at `coordinate` holds, and how many it holds."""
    cuts_by_dim = mesh_cuts(spec.placements, spec.mesh.shape, spec.ndim)
    start, count = 0, 1
    for dim, size in enumerate(spec.shape):
        cuts = cuts_at(cuts_by_dim.get(dim, []), spec.mesh.shape, coordinate)
        length, first = size_and_first_index(size, cuts, if_empty=0)
        start, count = start * size + first, count * length
    return (start if count else 0), count
