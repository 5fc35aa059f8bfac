import math
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

import dtensor_fixes
from dtensor_fixes.reproducers.harness import isolated, make_mesh
from tests.releases import TORCH

LAYOUTS = [[Shard(0), Replicate()], [Shard(0), Shard(1)], [Replicate(), Replicate()], [Replicate(), Shard(1)]]


def observe_norms(mesh):
    torch.manual_seed(0)
    gradients = [distribute_tensor(torch.randn(7, 5), mesh, layout) for layout in LAYOUTS * 5]
    terms = DTensor.from_local(torch.randn(3) + dist.get_rank(), mesh, [Partial(), Replicate()])
    halves = [gradient.bfloat16() for gradient in gradients]
    calls = [(gradients, order) for order in (2, 1, 3, math.inf)]
    calls += [(tensors, 2) for tensors in (gradients[2:3], [terms, *gradients], halves, halves[:2] + gradients[:2])]
    seen = []
    for tensors, order in calls:
        # A dispatch mode, such as the one that counts collectives, would get the usual ops.
        with mock.patch.object(funcol, "all_reduce", wraps=funcol.all_reduce) as all_reduce:
            norm = torch.nn.utils.get_total_norm(tensors, order, foreach=True)
            whole = norm.full_tensor()
        seen.append((norm._spec, whole.item(), all_reduce.call_count))
    return seen


@isolated(gloo=3, own_processes="it counts the calls of a function that all threads share")
def test_bits_placements_and_collectives_are_those_of_stacking_dtensors():
    for mesh in (make_mesh(3, 1), make_mesh(1, 3)):
        quick = observe_norms(mesh)
        assert quick[0][2] == (1 if TORCH > (2, 9) else 2)  # 2.9 reduces over a mesh dimension of one rank too
        with dtensor_fixes.disabled("norm-vector"):
            assert quick == observe_norms(mesh)
