import pytest
import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.nn.functional import cross_entropy

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.releases import TORCH

R = Replicate()


def batch(shape):
    """Scores, labels of which the first ranks' are mostly ignored, and class weights."""
    labels = torch.randint(shape[1], (shape[0], *shape[2:]))
    labels[:3] = -100
    return torch.randn(shape) * 3, labels, torch.rand(shape[1]) + 0.1


def loss_and_gradient(loss_function, scores, *args, **options):
    scores = scores.detach().requires_grad_()
    loss = loss_function(scores, *args, **options)
    return loss, torch.autograd.grad(loss.sum() if loss.ndim else loss, scores)[0]


def distribute(mesh, placements, scores, labels, weight):
    label_placements = [{0: Shard(0), 2: Shard(1)}.get(getattr(each, "dim", None), R) for each in placements]
    return (
        distribute_tensor(scores, mesh, placements, src_data_rank=None),
        distribute_tensor(labels, mesh, label_placements, src_data_rank=None),
        weight if weight is None else distribute_tensor(weight, mesh, [R] * mesh.ndim, src_data_rank=None),
    )


def check(mesh, placements, tensors, loss_function=cross_entropy, **options):
    got = loss_and_gradient(loss_function, *distribute(mesh, placements, *tensors), **options)
    for ours, want in zip(got, loss_and_gradient(cross_entropy, *tensors, **options)):
        assert_same(ours, want, f"{tuple(tensors[0].shape)} as {placements}")


@pytest.mark.parametrize("mesh_shape", [(2, 2), (3, 2)])
def test_loss_and_gradient_match_a_plain_tensor(mesh_shape):
    @isolated(gloo=mesh_shape[0] * mesh_shape[1])
    def run():
        mesh = make_mesh(*mesh_shape)
        for shape, placements in [
            ((7, 4), [Shard(0), Shard(1)]),
            ((4, 4), [Shard(0), Shard(0)]),
            ((6, 3, 4, 2), [Shard(0), Shard(2)]),
        ]:
            check(mesh, placements, batch(shape))
        scores, labels, _ = batch((12, 4))
        check(mesh, [Shard(0), R], (scores, labels.clamp(min=0), None), ignore_index=0)

    run()


@isolated(gloo=2)
def test_compiled_inference_mode_and_half_precision():
    mesh, placements = make_mesh(2), [Shard(0)]
    tensors = batch((8, 5))
    check(mesh, placements, tensors, compiled(lambda *args: cross_entropy(*args)))
    with torch.inference_mode():
        assert_same(cross_entropy(*distribute(mesh, placements, *tensors)), cross_entropy(*tensors))
    scores, labels, _ = batch((8, 5))
    loss = cross_entropy(*distribute(mesh, placements, scores.half(), labels, None))
    torch.testing.assert_close(loss.full_tensor(), cross_entropy(scores.half(), labels), rtol=3e-3, atol=0)


@pytest.mark.skipif(TORCH >= (2, 14), reason="torch has its own fix from 2.14, and this one is not applied")
@isolated(fake=4)
def test_a_training_step_issues_stocks_collectives():
    mesh, tensors = make_mesh(2, 2), batch((8, 4))

    def collectives():
        return [
            with_collectives(loss_and_gradient, cross_entropy, *distribute(mesh, layout, *tensors), reduction=kind)[1]
            for layout in ([Shard(0), R], [Shard(0), Shard(0)], [R, Shard(1)], [R, R])
            for kind in ("mean", "sum", "none")
        ]

    patched = collectives()
    with dtensor_fixes.disabled("mean-loss"):
        assert patched == collectives()
