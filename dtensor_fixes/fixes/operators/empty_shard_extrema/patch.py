from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.geometry import Cut, shard_size
from dtensor_fixes.sharding.partials import pending_reduction
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.strided_layout import mesh_cuts, split_factor_of


def takes_extremum_of_nothing(plan: Plan, mesh_dim: int) -> bool:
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
    for cut in cuts:
        ranks, factor = spec.mesh.size(cut.mesh_dim), split_factor_of(cut.placement)
        # Shards never grow from one rank to the next, and plain ones that are not empty come in two sizes at most.
        telling = (0, ranks - 1) if factor == 1 or cut is cuts[-1] else range(ranks)
        sizes = {shard_size(size, [Cut(ranks, rank, factor)]) for size in sizes for rank in telling}
    return 0 in sizes
