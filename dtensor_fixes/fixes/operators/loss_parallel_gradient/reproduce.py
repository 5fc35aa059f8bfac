import torch
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.parallel import loss_parallel

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2, own_processes="loss_parallel() acts on the whole process")
def reproduce() -> None:
    def distillation_gradient(scores: torch.Tensor, teacher: torch.Tensor) -> torch.Tensor:
        loss = -(scores.requires_grad_().log_softmax(1) * teacher).sum()
        return torch.autograd.grad(loss, scores)[0]

    mesh = make_mesh(2)
    scores, teacher = torch.randn(5, 12), torch.randn(5, 12).softmax(1)
    with loss_parallel():
        got = distillation_gradient(*(distribute_tensor(each, mesh, [Shard(1)]) for each in (scores, teacher)))
    assert_same(got.full_tensor(), distillation_gradient(scores, teacher), "gradient of a distillation loss")
