import math

from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

from dtensor_fixes.fixes.views.view_layouts.digits import placements_after_reshape
from dtensor_fixes.geometry import shard_runs, size_and_first_index
from dtensor_fixes.sharding.plans import Plan, plans_of, with_args, with_placements
from dtensor_fixes.sharding.strided_layout import cuts_at, has_strided_shard, mesh_cuts, split_factor_of


def with_exact_placements(schema: OpSchema, sharding: OutputSharding) -> OutputSharding:
    """Keeps a view that needs no communication a true alias."""
    for plan in plans_of(schema, sharding):
        [given], [used], [result] = plan.given, plan.used, plan.outputs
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
    if not hasattr(before.placements[mesh_dim], "dim"):
        return False
    factors = [split_factor_of(placement) for placement in (*before.placements, *after.placements)]
    if not all(isinstance(size, int) for size in (*before.shape, *after.shape, *factors)):
        return False  # comparing symbolic offsets would put guards on the sizes
    if math.prod(before.shape) != math.prod(after.shape):
        return False  # a view as another dtype
    # Where the second rank starts fixes an even cut. An uneven one may go astray only at the last rank.
    last = before.mesh.size(mesh_dim) - 1
    coordinates = [[rank if dim == mesh_dim else 0 for dim in range(before.mesh.ndim)] for rank in (min(1, last), last)]
    held = _flat_runs if _interleaves_unevenly(before) or _interleaves_unevenly(after) else _start_and_count
    return any(held(before, at) != held(after, at) for at in coordinates)


def _interleaves_unevenly(spec: DTensorSpec) -> bool:
    """Such shards have no period, so two with one start and one count can still differ."""
    return any(
        has_strided_shard([how for _, how in cuts])
        and spec.shape[dim] % math.prod(spec.mesh.size(mesh_dim) * split_factor_of(how) for mesh_dim, how in cuts)
        for dim, cuts in mesh_cuts(spec.placements, spec.mesh.shape, spec.ndim).items()
    )


def _flat_runs(spec: DTensorSpec, coordinate: list[int]) -> list[int]:
    """The row-major indices at which the stretches that the rank at `coordinate` holds begin and end."""
    cuts_by_dim = mesh_cuts(spec.placements, spec.mesh.shape, spec.ndim)
    runs = [(0, 1)]
    for dim, size in enumerate(spec.shape):
        if dim in cuts_by_dim:
            own = shard_runs(size, cuts_at(cuts_by_dim[dim], spec.mesh.shape, coordinate))
            runs = [(row * size + at, n) for start, rows in runs for row in range(start, start + rows) for at, n in own]
        else:
            runs = [(start * size, rows * size) for start, rows in runs]
    # Where one run ends and the next begins there is no edge.
    return sorted({start for start, n in runs if n} ^ {start + n for start, n in runs if n})


def _start_and_count(spec: DTensorSpec, coordinate: list[int]) -> tuple[int, int]:
    """The row-major index of the first element that the rank at `coordinate` holds, and how many it holds."""
    cuts_by_dim = mesh_cuts(spec.placements, spec.mesh.shape, spec.ndim)
    start, count = 0, 1
    for dim, size in enumerate(spec.shape):
        cuts = cuts_at(cuts_by_dim.get(dim, []), spec.mesh.shape, coordinate)
        length, first = map(int, size_and_first_index(size, cuts, if_empty=0))
        start, count = start * size + first, count * length
    return (start if count else 0), count
