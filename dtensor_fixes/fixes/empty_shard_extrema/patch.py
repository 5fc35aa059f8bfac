from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.fixes._partials import pending_reduction
from dtensor_fixes.fixes._plan_review import Plan, Propagate, replanning
from dtensor_fixes.fixes._strided_layout import mesh_cuts, split_factor_of
from dtensor_fixes.geometry import Cut, shard_size


def gather_before_extrema(propagate: Propagate) -> Propagate:
    return replanning(propagate, _takes_extremum_of_nothing)


def _takes_extremum_of_nothing(plan: Plan, mesh_dim: int) -> bool:
    source = plan.used[0]
    dim = getattr(source.placements[mesh_dim], "dim", None)
    if dim is None or pending_reduction(plan.outputs[0].placements[mesh_dim]) not in ("max", "min"):
        return False
    return _has_empty_shard(source, dim % source.ndim)


def _has_empty_shard(spec: DTensorSpec, dim: int) -> bool:
    cuts = mesh_cuts(spec.placements, spec.mesh.shape, spec.ndim)[dim]
    if not all(isinstance(n, int) for n in (spec.shape[dim], *(split_factor_of(cut.placement) for cut in cuts))):
        return False  # asking would put guards on the size
    sizes = {spec.shape[dim]}
    for mesh_dim, placement in cuts:
        ranks, factor = spec.mesh.size(mesh_dim), split_factor_of(placement)
        sizes = {shard_size(size, [Cut(ranks, rank, factor)]) for size in sizes for rank in range(ranks)}
    return 0 in sizes
