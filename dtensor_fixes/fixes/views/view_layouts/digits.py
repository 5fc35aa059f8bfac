"""Even shards as digits of an element's row-major index, which no reshape changes.

With 8 x 8 elements, `Shard(1)` over two ranks puts element `i` on rank `i // 4 % 2`: a digit of stride 4 and base 2.
Flattened, that digit has eight groups outside it, so it is `_StridedShard(0, split_factor=8)`.
"""

import math
from collections.abc import Sequence

from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import Placement, Shard, _StridedShard

from dtensor_fixes.sharding.strided_layout import mesh_cuts, split_factor_of


def placements_after_reshape(spec: DTensorSpec, shape: Sequence[int]) -> list[Placement] | None:
    """What describes the same local tensors once they stand for a tensor of `shape`; None if nothing does."""
    strides = digit_strides(spec)
    if strides is None:
        return None
    placements, ranks = list(spec.placements), spec.mesh.shape
    placed: list[tuple[int, int]] = []
    for mesh_dim, stride in sorted(strides.items()):
        span = stride * ranks[mesh_dim]
        fitting = [dim for dim in range(len(shape)) if stride % math.prod(shape[dim + 1 :]) == 0]
        dim = next((dim for dim in fitting if math.prod(shape[dim:]) % span == 0), None)
        if dim is None:
            return None
        # Cuts apply from left to right, so the digits of earlier mesh dimensions are gone already.
        outer_ranks = [ranks[other] for other, its_dim in placed if its_dim == dim and strides[other] > stride]
        factor = math.prod(shape[dim:]) // span // math.prod(outer_ranks)
        placements[mesh_dim] = Shard(dim) if factor == 1 else _StridedShard(dim, split_factor=factor)
        placed.append((mesh_dim, dim))
    return placements


def digit_strides(spec: DTensorSpec) -> dict[int, int] | None:
    """The stride of each sharding mesh dimension's digit; None unless all cuts are even and each is one digit."""
    strides: dict[int, int] = {}
    ranks = spec.mesh.shape
    for dim, cuts in mesh_cuts(spec.placements, ranks, spec.ndim).items():
        length = spec.shape[dim]
        taken: list[tuple[int, int]] = []
        for mesh_dim, placement in cuts:
            chunks = ranks[mesh_dim] * split_factor_of(placement)
            chunk = length // chunks
            if length % chunks != 0 or length == 0:
                return None
            for stride, base in sorted(taken):  # from an index among the remaining rows to one among all
                if chunk % stride == 0:
                    chunk *= base
                elif stride % (chunk * ranks[mesh_dim]) != 0:
                    return None
            taken.append((chunk, ranks[mesh_dim]))
            strides[mesh_dim] = chunk * math.prod(spec.shape[dim + 1 :])
            length //= ranks[mesh_dim]
    return strides
