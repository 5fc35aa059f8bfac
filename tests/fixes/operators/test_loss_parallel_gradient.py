import torch
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import loss_parallel
from torch.nn.functional import cross_entropy, nll_loss

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check_with_gradient, laid_out
from tests.releases import needs_torch


def entropy(scores, labels):
    log_probs = scores.log_softmax(1)
    return -(log_probs.exp() * log_probs).sum()


def nll_with_entropy_bonus(scores, labels):
    log_probs = scores.log_softmax(1)
    return nll_loss(log_probs, labels, reduction="sum") + 0.1 * (log_probs.exp() * log_probs).sum()


def with_gradient_scaled_in_place(scores, labels):
    log_probs = scores.log_softmax(1)
    log_probs.register_hook(lambda grad: grad.mul_(3))
    return nll_loss(log_probs, labels, reduction="sum")


OTHER_LOSSES = [
    entropy,
    nll_with_entropy_bonus,
    with_gradient_scaled_in_place,
    lambda scores, labels: scores.log_softmax(1).sum(),
    lambda scores, labels: nll_loss(scores, labels, reduction="sum"),
    lambda scores, labels: nll_loss(scores.log_softmax(1) * 2 + 1, labels, reduction="sum"),
]


def batch(*shape):
    labels = torch.randint(shape[1], (shape[0], *shape[2:]))
    labels[0] = -100
    return torch.randn(shape), labels


def gradient(loss_function, scores, labels):
    scores = scores.detach().requires_grad_()
    return torch.autograd.grad(loss_function(scores, labels).sum(), scores)[0]


def parallel_gradient(loss_function, scores, labels):
    with loss_parallel():
        return gradient(loss_function, scores, labels)


@isolated(gloo=3)
def test_any_loss_gets_the_plain_gradient():
    mesh, weight = make_mesh(3), torch.rand(8)
    for shape in (5, 8), (4, 8, 3, 2):
        scores, labels = batch(*shape)
        sharded = distribute_tensor(scores, mesh, [Shard(1)])
        for index, loss in enumerate([*OTHER_LOSSES, lambda *args: cross_entropy(*args, weight)]):
            assert_same(parallel_gradient(loss, sharded, labels), gradient(loss, scores, labels), f"{shape}, {index}")


@needs_torch("2.13", "loss_parallel refuses a mesh of several dimensions")
@isolated(gloo=6)
def test_with_a_sharded_batch():
    mesh, (scores, labels) = make_mesh(3, 2), batch(7, 5)
    sharded = (
        distribute_tensor(scores, mesh, [Shard(0), Shard(1)]),
        distribute_tensor(labels, mesh, [Shard(0), Replicate()]),
    )
    for index, loss in enumerate([nll_with_entropy_bonus, lambda *args: cross_entropy(*args, reduction="none")]):
        assert_same(parallel_gradient(loss, *sharded), gradient(loss, scores, labels), f"loss {index}")


@isolated(gloo=2)
def test_cross_entropy_keeps_its_collectives_and_its_bits():
    mesh, weight = make_mesh(2), torch.rand(7)
    cases = [
        (batch(5, 7), cross_entropy),
        (batch(4, 7, 3), cross_entropy),
        (batch(4, 7, 3), lambda *args: cross_entropy(*args, reduction="none")),
        (batch(5, 7), lambda scores, labels: cross_entropy(scores.bfloat16(), labels, reduction="sum")),
        (batch(5, 7), lambda scores, labels: cross_entropy(scores, labels.clamp(min=0), weight)),
        (batch(5, 7), lambda scores, labels: cross_entropy(scores[1], labels[1])),
        # What autocast makes of cross_entropy on CUDA.
        (batch(4, 7, 3), lambda scores, labels: nll_loss(scores.bfloat16().log_softmax(1).float(), labels)),
        (batch(5, 7), lambda scores, labels: nll_loss(scores[None].log_softmax(-1).view(5, 7), labels)),
    ]

    def results():
        for (scores, labels), loss in cases:
            sharded = distribute_tensor(scores, mesh, [Shard(1)])
            grad, collectives = with_collectives(parallel_gradient, loss, sharded, labels)
            yield grad.placements, grad.to_local().tolist(), collectives

    patched = list(results())
    with dtensor_fixes.disabled("loss-parallel-gradient"):
        for index, (ours, stock) in enumerate(zip(patched, results())):
            assert ours == stock, index


@isolated(gloo=2)
def test_compiled():
    mesh, (scores, labels) = make_mesh(2), batch(5, 8)
    sharded = distribute_tensor(scores, mesh, [Shard(1)]), DTensor.from_local(labels, mesh, [Replicate()])
    for loss, all_reduces in (nll_with_entropy_bonus, 1), (lambda *args: cross_entropy(*args), 0):
        leaf = sharded[0].detach().requires_grad_()
        with loss_parallel():
            _, collectives = with_collectives(compiled(loss)(leaf, sharded[1]).backward)
        assert_same(leaf.grad, gradient(loss, scores, labels))
        assert collectives.get("all_reduce", 0) == all_reduces


@isolated(gloo=2)
def test_a_hook_that_writes_to_data():
    mesh, labels = make_mesh(2), torch.tensor([0, 3, 1])

    def program(scores):
        log_probs = scores.log_softmax(1)
        log_probs.register_hook(lambda gradient: (gradient.data.mul_(2), None)[1])
        return nll_loss(log_probs, labels)

    with loss_parallel():
        check_with_gradient("the loss", program, laid_out(mesh, torch.randn(3, 4), Shard(1)))
