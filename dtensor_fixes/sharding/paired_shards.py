"""Whether two tensors are cut at the same places, where one index of the second stands for a block of the first."""

import itertools

from torch.distributed.tensor._dtensor_spec import DTensorSpec

from dtensor_fixes.geometry import Integer, Run, depends_on_data, is_known, shard_runs
from dtensor_fixes.sharding.shard_sizes import has_equal_shards
from dtensor_fixes.sharding.strided_layout import cuts_at, mesh_cuts


def shards_hold_whole_blocks(fine: DTensorSpec, coarse: DTensorSpec, dim: int, block: Integer) -> bool:
    """Both must have the same placements along `dim`. The last block may be short.

    On three ranks, 10 indices in blocks of 2 are cut into 4, 4 and 2, and their 5 blocks into 2, 2 and 1: these pair.
    But 30 indices in blocks of 6 are cut into 10, 10 and 10.
    """
    length, blocks = fine.shape[dim], coarse.shape[dim]
    if has_equal_shards(coarse, dim) and is_known(length == blocks * block):
        return True
    if any(map(depends_on_data, (length, blocks, block))):
        return False
    length, blocks, block = int(length), int(blocks), int(block)

    mesh_shape = fine.mesh.shape
    along_dim = mesh_cuts(fine.placements, mesh_shape, fine.ndim).get(dim, [])
    cutting = {cut.mesh_dim for cut in along_dim}
    ranks = [range(size if mesh_dim in cutting else 1) for mesh_dim, size in enumerate(mesh_shape)]
    for coordinate in itertools.product(*ranks):
        cuts = cuts_at(along_dim, mesh_shape, coordinate)
        covered = []
        for start, count in shard_runs(blocks, cuts):
            covered.append(Run(start * block, min(count * block, length - start * block)))
        if covered != shard_runs(length, cuts):
            return False
    return True
