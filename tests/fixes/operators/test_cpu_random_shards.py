import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import Replicate, Shard
from torch.utils.checkpoint import checkpoint

from dtensor_fixes.reproducers.harness import isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import laid_out

ON_CPUS = {"own_processes": "threads share one generator", "cpu_only": "an accelerator's generator has offsets"}
DRAWS = {
    "normal_": lambda x: x.normal_(),
    "uniform_": lambda x: x.uniform_(),
    "rand_like": torch.rand_like,
    "randint_like": lambda x: torch.randint_like(x, 1000),
    "bernoulli": lambda x: torch.bernoulli(x / 2),
    "dropout": F.dropout,
    "dropout in inference mode": torch.inference_mode()(lambda x: F.dropout(x.clone())),
    "a slice": lambda x: torch.stack([x, x], 2)[:, :, 0].normal_(),
    "transposed": lambda x: x.t().contiguous().t().normal_(),
    "native_dropout": lambda x: torch.native_dropout(x, 0.5, True)[0],
}


def of_all_ranks(tensor):
    gathered = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(gathered, tensor.contiguous())
    return gathered


def are_all_equal(tensor):
    return all(torch.equal(tensor, other) for other in of_all_ranks(tensor))


@isolated(gloo=4, **ON_CPUS)
def test_shards_differ_and_replicas_agree():
    mesh = make_mesh(2, 2)
    for placements in ([Shard(0), Shard(0)], [Replicate(), Shard(0)], [Shard(0), Shard(1)]):
        for rows in (8, 5):
            for name, draw in DRAWS.items():
                drawn, collectives = with_collectives(draw, laid_out(mesh, torch.ones(rows, 128), *placements)[0])
                whole = drawn.full_tensor()
                assert len(whole.reshape(-1, 64).unique(dim=0)) == 2 * rows, (name, placements)
                assert are_all_equal(whole) and are_all_equal(torch.rand(3)) and not collectives, (name, placements)


@isolated(gloo=4, **ON_CPUS)
def test_only_ranks_that_are_seeded_alike_leave_their_stream():
    mesh, rank = make_mesh(2, 2), dist.get_rank()
    x, _ = laid_out(mesh, torch.ones(8, 32), Shard(0), Shard(0))
    # The seed of rank 0, and then that of rank 1, stays the same from one row to the next.
    for seeds, as_on_stock in (([0] * 4, {0}), ([0, 1, 2, 3], {0, 1, 2, 3}), ([1] * 4, {0}), ([5, 5, 6, 6], {0, 2})):
        torch.manual_seed(seeds[rank])
        plain, later = torch.randn(2, 32), torch.rand(3)
        torch.manual_seed(seeds[rank])
        assert torch.equal(x.normal_().to_local(), plain) == (rank in as_on_stock), seeds
        assert torch.equal(torch.rand(3), later) and len(x.full_tensor().unique(dim=0)) == 8, seeds


@isolated(gloo=2, **ON_CPUS)
def test_recomputation_and_generators():
    mesh = make_mesh(2)
    x = laid_out(mesh, torch.ones(4, 64), Shard(0))[0].requires_grad_()
    dropped = checkpoint(F.dropout, x, use_reentrant=False)
    dropped.backward(torch.ones_like(dropped))
    assert torch.equal(x.grad.full_tensor(), dropped.full_tensor())

    torch.manual_seed(dist.get_rank())
    for placement in (Replicate(), Shard(0)):
        weight, _ = laid_out(mesh, torch.ones(4, 64), placement)
        first, again = (weight.normal_(generator=torch.Generator().manual_seed(3)).full_tensor().clone() for _ in "12")
        assert torch.equal(first, again) and are_all_equal(first) and len(first.unique(dim=0)) == 4


@isolated(gloo=2, **ON_CPUS)
def test_the_first_rank_waits_for_no_other():
    x, _ = laid_out(make_mesh(2), torch.ones(4, 4), Shard(0))
    if dist.get_rank() == 0:
        assert x.normal_().to_local().std() > 0
    dist.barrier()


@isolated(gloo=2, **ON_CPUS)
def test_seeding_brings_the_ranks_together_after_a_lone_draw():
    x, _ = laid_out(make_mesh(2), torch.ones(4, 4), Shard(0))
    torch.manual_seed(dist.get_rank())
    for _ in range(1 + dist.get_rank()):
        x.normal_()
    torch.manual_seed(5)
    assert len(x.normal_().full_tensor().unique(dim=0)) == 4


@isolated()
def test_seeding_inside_a_compiled_function():
    def program(x):
        torch.manual_seed(1)
        return x + torch.rand(3)

    assert torch.equal(torch.compile(program, backend="aot_eager")(torch.ones(3)), program(torch.ones(3)))
