import torch
import torch.distributed as dist
from torch._dynamo.utils import counters
from torch.distributed.tensor import DTensor, Replicate, Shard

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.releases import needs_torch

A, B = torch.arange(16.0).view(4, 4), torch.arange(12.0).view(4, 3)


def in_turn(function, *operands):
    """The result, and whether this rank found the graph in AOTAutograd's cache."""
    for turn in range(2):
        if turn == dist.get_rank():
            counters.clear()
            # Products need no C++ compiler.
            result = compiled(function, backend="inductor", options={"cpp.vec_isa_ok": False})(*operands)
        dist.barrier()
    return result, counters["aot_autograd"]["autograd_cache_hit"] > 0


@needs_torch("2.12", "every key of a graph with a DTensor holds the mesh's coordinate")
@isolated(gloo=2, own_processes="the fault is in what processes share on disk")
def test_ranks_share_only_graphs_without_dtensors():
    mesh, rank = make_mesh(2), dist.get_rank()
    whole = DTensor.from_local(B, mesh, [Replicate()])
    columns = DTensor.from_local(A.chunk(2, 1)[rank].contiguous(), mesh, [Shard(1)])

    for is_restart in (False, True):
        product, found_graph = in_turn(lambda x, y: x @ y, columns, whole)
        assert_same(product, A @ B)
        assert found_graph == is_restart

    def distributing_inside(x, y):
        return (DTensor.from_local(x, mesh, [Shard(1)]) @ DTensor.from_local(y, mesh, [Replicate()])).to_local()

    term = in_turn(distributing_inside, columns.to_local(), B)[0]
    assert_same(term, A.chunk(2, 1)[rank] @ B.chunk(2)[rank])
    assert in_turn(lambda x, y: x @ y, A, B)[1] == (rank == 1)
