"""Helpers for testing pending reductions against the same program on plain tensors."""

import pytest
import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh

REDUCE = {"sum": torch.sum, "avg": torch.mean, "max": torch.amax, "min": torch.amin, "product": torch.prod}

on_both_meshes = pytest.mark.parametrize("shape", [(2, 2), (3, 2)], ids=["2x2", "3x2"])


def run_on_mesh(shape, check):
    isolated(gloo=torch.Size(shape).numel())(lambda: check(make_mesh(*shape)))()


def pending(mesh, reduction, size=(4,), dtype=torch.float32, mesh_dim=0):
    """A DTensor with `reduction` pending over `mesh_dim` and unrelated terms on each rank, and its value."""
    terms = (torch.randn(mesh.size(mesh_dim), *size) * 3).to(dtype)
    placements = [Partial(reduction) if dim == mesh_dim else Replicate() for dim in range(mesh.ndim)]
    local = terms[mesh.get_local_rank(mesh_dim)].clone()
    return DTensor.from_local(local, mesh, placements), REDUCE[reduction](terms, 0).to(dtype)


def laid_out(mesh, whole, *placements):
    """`whole` as a DTensor, replicated unless `placements` are given, and `whole` itself."""
    return distribute_tensor(whole.clone(), mesh, placements or [Replicate()] * mesh.ndim, src_data_rank=None), whole


def pending_norm(mesh, order=2):
    rows, whole = laid_out(mesh, torch.randn(6, 4), Shard(0), *[Replicate()] * (mesh.ndim - 1))
    return torch.linalg.vector_norm(rows, order, 0), torch.linalg.vector_norm(whole, order, 0)


def check(label, program, *pairs):
    """Runs `program` on the DTensors of `pairs` and on their plain values. Returns the DTensor result."""
    distributed, plain = zip(*pairs)
    result = program(*distributed)
    assert_same(result, program(*plain), label)
    return result


def check_with_gradient(label, program, pair, wrap=lambda program: program):
    distributed, plain = (tensor.detach().requires_grad_() for tensor in pair)
    got, want = wrap(program)(distributed).full_tensor(), program(plain)
    assert_same(got, want, label)
    weights = torch.randn_like(want)
    got.backward(weights)
    want.backward(weights)
    assert_same(distributed.grad, plain.grad, f"gradient of {label}")
