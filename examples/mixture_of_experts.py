"""A mixture-of-experts block with expert and tensor parallelism, compiled as one graph for any routing.

    torchrun --standalone --nproc-per-node 4 -m dtensor_fixes run examples/mixture_of_experts.py

Each of two groups of ranks has its own batch and half of the experts, whose weights are split between the two ranks of
the group. The losses are compared with those of the same model in a single process.
"""

from typing import NamedTuple

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
import torch.nn.functional as F
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

GROUPS, EXPERTS, TOP_K = 2, 4, 2
EXPERTS_PER_GROUP = EXPERTS // GROUPS
TOKENS, WIDTH, HIDDEN, CLASSES = 9, 6, 8, 5
PADDING = -1
LEARNING_RATE = 0.1


class Weights(NamedTuple):
    router: Tensor
    head: Tensor
    ups: list[Tensor]
    downs: list[Tensor]


def route(tokens: Tensor, router: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each token's gates and experts, and the auxiliary loss that keeps the experts' loads even."""
    scores = tokens @ router
    probabilities = scores.softmax(-1)
    experts = (probabilities + bias).topk(TOP_K).indices
    load = F.one_hot(experts, EXPERTS).float().mean((0, 1))
    return probabilities.gather(1, experts), experts, EXPERTS * (load * probabilities.mean(0)).sum()


def masked_loss(outputs: Tensor, head: Tensor, labels: Tensor) -> Tensor:
    logits = outputs[labels != PADDING] @ head
    return F.cross_entropy(logits, labels[labels != PADDING]) + 0.01 * logits.logsumexp(-1).square().mean()


def single_process_loss(weights: Weights, tokens: Tensor, labels: Tensor, bias: Tensor) -> Tensor:
    gates, experts, auxiliary = route(tokens, weights.router, bias)
    by_expert = torch.stack([((tokens @ up).relu() @ down).tanh() for up, down in zip(weights.ups, weights.downs)], 1)
    outputs = (by_expert.take_along_dim(experts[..., None], 1) * gates[..., None]).sum(1)
    return masked_loss(tokens + outputs, weights.head, labels) + 0.1 * auxiliary


def parallel_loss(mesh: DeviceMesh, weights: Weights, tokens: Tensor, labels: Tensor, bias: Tensor) -> Tensor:
    gates, experts, auxiliary = route(tokens, weights.router, bias)
    wanted, order = experts.flatten().sort(stable=True)

    group = mesh.get_group("expert")
    counts = F.one_hot(wanted // EXPERTS_PER_GROUP, GROUPS).sum(0)
    sent, received = counts.tolist(), collectives.all_to_all_single(counts, None, None, group).tolist()
    rows = collectives.all_to_all_single_autograd(tokens[order // TOP_K], received, sent, group)
    own_expert = collectives.all_to_all_single(wanted % EXPERTS_PER_GROUP, received, sent, group)

    results = torch.zeros_like(rows)
    for expert, (up, down) in enumerate(zip(weights.ups, weights.downs)):
        positions = (own_expert == expert).nonzero()[:, 0]
        results = results.index_put((positions,), run_expert(rows[positions], up, down))

    returned = collectives.all_to_all_single_autograd(results, sent, received, group)
    outputs = (returned[order.argsort()].view(*gates.shape, WIDTH) * gates[..., None]).sum(1)
    return masked_loss(tokens + outputs, weights.head, labels) + 0.1 * auxiliary


def run_expert(rows: Tensor, up: DTensor, down: DTensor) -> Tensor:
    """The partial sums are reduce-scattered, so that each rank applies the last activation to its share of the rows."""
    replicated = DTensor.from_local(rows, up.device_mesh, [Replicate()], run_check=False)
    return ((replicated @ up).relu() @ down).redistribute(placements=[Shard(0)]).tanh().full_tensor()


def share_of(weights: Weights, mesh: DeviceMesh) -> Weights:
    first = mesh.get_local_rank("expert") * EXPERTS_PER_GROUP
    own = slice(first, first + EXPERTS_PER_GROUP)
    ups = [distribute_tensor(up.clone(), mesh["tensor"], [Shard(1)]) for up in weights.ups[own]]
    downs = [distribute_tensor(down.clone(), mesh["tensor"], [Shard(0)]) for down in weights.downs[own]]
    return Weights(weights.router.clone(), weights.head.clone(), ups, downs)


def optimizer_for(weights: Weights) -> torch.optim.SGD:
    parameters = [weights.router, weights.head, *weights.ups, *weights.downs]
    return torch.optim.SGD([each.requires_grad_() for each in parameters], LEARNING_RATE, foreach=False)


def train(backend: str = "inductor") -> list[float]:
    mesh = init_device_mesh("cpu", (GROUPS, 2), mesh_dim_names=("expert", "tensor"))
    torch.manual_seed(0)
    ups, downs = ([torch.randn(shape) / 2 for _ in range(EXPERTS)] for shape in ((WIDTH, HIDDEN), (HIDDEN, WIDTH)))
    whole = Weights(torch.randn(WIDTH, EXPERTS), torch.randn(WIDTH, CLASSES), ups, downs)
    share = share_of(whole, mesh)
    optimizers = optimizer_for(whole), optimizer_for(share)
    compiled_loss = torch.compile(parallel_loss, backend=backend, fullgraph=True)

    losses = []
    # The bias steers the routing: first freely, then past one expert, then past a whole group, and freely again.
    for bias in torch.tensor([[0.0, 0, 0, 0], [0, -9, 0, 0], [0, 0, -9, -9], [0, 0, 0, 0]]):
        batches = [(torch.randn(TOKENS, WIDTH), torch.randint(PADDING, CLASSES, (TOKENS,))) for _ in range(GROUPS)]
        expected = torch.stack([single_process_loss(whole, *batch, bias) for batch in batches]).mean()
        expected.backward()

        loss = compiled_loss(mesh, share, *batches[mesh.get_local_rank("expert")], bias.clone()) / GROUPS
        loss.backward()
        total = loss.detach().clone()
        for per_group in (total, share.router.grad, share.head.grad):
            dist.all_reduce(per_group, group=mesh.get_group("expert"))

        torch.testing.assert_close(total, expected)
        losses.append(total.item())
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return losses


if __name__ == "__main__":
    dist.init_process_group("gloo")
    torch._dynamo.config.capture_scalar_outputs = True
    torch._dynamo.config.capture_dynamic_output_shape_ops = True
    torch._dynamo.config.error_on_recompile = True
    final_losses = train()
    if dist.get_rank() == 0:
        print("one graph, and the losses of a single process:", *(f"{loss:.4f}" for loss in final_losses))
    dist.destroy_process_group()
