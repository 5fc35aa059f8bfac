import itertools

import torch
from torch.distributed.tensor.placement_types import _StridedShard

from dtensor_fixes.reproducers.harness import isolated, make_mesh
from tests.fixes.pending import check, laid_out
from tests.releases import needs_torch


@needs_torch("2.11", "earlier releases cannot gather an interleaved shard")
@isolated(gloo=2)
def test_flattening_unevenly_interleaved_rows():
    """With 7 x 2 and a factor of 2, each rank keeps its first element and its count, and not the others."""
    mesh = make_mesh(2)
    for rows, columns, factor in itertools.product(range(5, 12), (1, 2, 3), (2, 3)):
        pair = laid_out(mesh, torch.randn(rows, columns), _StridedShard(0, split_factor=factor))
        check(f"{rows} x {columns}, factor {factor}", torch.flatten, pair)
