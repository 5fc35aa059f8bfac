import pytest
import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.nn.utils import get_total_norm

import dtensor_fixes  # noqa: F401
from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.releases import TORCH


@isolated(gloo=3)
def test_total_norm_of_order_0_over_mixed_placements():
    mesh, whole = make_mesh(3), torch.tensor([1.0, 0.0, 2.0, 3.0])
    sharded = distribute_tensor(whole, mesh, [Shard(0)])
    replicated = distribute_tensor(whole, mesh, [Replicate()])
    cancelling = DTensor.from_local(whole * (mesh.get_rank() - 1), mesh, [Partial()])
    for others in ([replicated], [cancelling], [replicated * 0, cancelling, replicated]):
        gradients = [sharded, *others]
        expected = get_total_norm([gradient.full_tensor() for gradient in gradients], 0)
        for foreach in (False, True):
            assert_same(get_total_norm(gradients, 0, foreach=foreach), expected)


@pytest.mark.skipif(TORCH >= (2, 11), reason="from torch 2.11 a count is a plain pending sum, which torch splits")
@isolated(gloo=3)
def test_counts_stay_whole_numbers():
    mesh = make_mesh(3)
    sharded = distribute_tensor(torch.tensor([1.0, 0, 2, 3, 4, 0]), mesh, [Shard(0)])
    replicated = distribute_tensor(torch.ones(7), mesh, [Replicate()])
    counts = torch.stack([torch.linalg.vector_norm(tensor, 0) for tensor in (sharded, replicated)])
    assert counts.full_tensor().tolist() == [4, 7]
