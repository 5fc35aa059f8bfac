"""How large the shards of a spec are, on this rank and on the others."""

import math

from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.geometry import Cut, Integer, divides, shard_size
from dtensor_fixes.sharding.coordinates import coordinate_on
from dtensor_fixes.sharding.strided_layout import cuts_at, mesh_cuts, split_factor_of


def sharded_dim(spec: DTensorSpec, mesh_dim: int) -> int | None:
    dim = getattr(spec.placements[mesh_dim], "dim", None)
    return dim if dim is None or not spec.ndim else dim % spec.ndim


def sharded_dims(spec: DTensorSpec) -> list[int | None]:
    return [sharded_dim(spec, mesh_dim) for mesh_dim in range(len(spec.placements))]


def local_shape(spec: DTensorSpec, coordinate: list[int] | None = None) -> list[Integer]:
    """Of this rank, or of the one at `coordinate`. A rank outside the mesh is taken for the first."""
    mesh = spec.mesh
    if coordinate is None:
        is_member = mesh.get_coordinate() is not None
        coordinate = [coordinate_on(mesh, mesh_dim) if is_member else 0 for mesh_dim in range(mesh.ndim)]
    cuts = mesh_cuts(spec.placements, mesh.shape, spec.ndim)
    return [shard_size(size, cuts_at(cuts.get(dim, []), mesh.shape, coordinate)) for dim, size in enumerate(spec.shape)]


def number_of_chunks(spec: DTensorSpec, dim: int) -> Integer:
    """Into how many runs of consecutive indices the ranks cut `dim`."""
    cuts = mesh_cuts(spec.placements, spec.mesh.shape, spec.ndim).get(dim, [])
    return math.prod(spec.mesh.size(cut.mesh_dim) * split_factor_of(cut.placement) for cut in cuts)


def has_equal_shards(spec: DTensorSpec, dim: int) -> bool:
    length = spec.shape[dim]
    for mesh_dim, placement in mesh_cuts(spec.placements, spec.mesh.shape, spec.ndim).get(dim, []):
        if not divides(spec.mesh.size(mesh_dim) * split_factor_of(placement), length):
            return False
        length //= spec.mesh.size(mesh_dim)
    return True


def has_empty_shard(spec: DTensorSpec, dim: int) -> bool:
    return shortest_shard(spec, dim) == 0


def shortest_shard(spec: DTensorSpec, dim: int) -> int | None:
    mesh_shape = spec.mesh.shape
    cuts = mesh_cuts(spec.placements, mesh_shape, spec.ndim).get(dim, [])
    if not all(isinstance(n, int) for n in (spec.shape[dim], *(split_factor_of(cut.placement) for cut in cuts))):
        return None  # asking would put guards on the size
    sizes = {spec.shape[dim]}
    for cut in cuts:
        ranks, factor = mesh_shape[cut.mesh_dim], split_factor_of(cut.placement)
        # Shards never grow from one rank to the next, and plain ones that are not empty come in two sizes at most.
        telling = (0, ranks - 1) if factor == 1 or cut is cuts[-1] else range(ranks)
        sizes = {shard_size(size, [Cut(ranks, rank, factor)]) for size in sizes for rank in telling}
    return min(sizes)
