import pytest
import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from examples.mixture_of_experts import train
from tests.releases import TORCH, needs_torch


@needs_torch("2.10", "strategies cannot be chosen for unbacked sizes")
@isolated(gloo=3, own_processes="threads share Dynamo's cache, and would recompile")
def test_tokens_are_scattered_and_gathered_along_either_dimension():
    mesh = make_mesh(3)

    def program(x, keep):
        rows = DTensor.from_local(x[keep], mesh, [Partial()], run_check=False).redistribute(mesh, [Shard(0)])
        columns = DTensor.from_local(x[keep].T, mesh, [Replicate()], run_check=False).redistribute(mesh, [Shard(1)])
        return rows.to_local(), rows.full_tensor() + columns.full_tensor().T

    torch._dynamo.config.error_on_recompile = True
    call, x = compiled(program), torch.randn(7, 2)
    for count in (7, 6, 4, 1, 0):
        own, whole = call(x, torch.arange(7) < count)
        chunk = -(-count // 3)
        assert_same(own, 3 * x[:count][chunk * mesh.get_local_rank() :][:chunk])
        assert_same(whole, 4 * x[:count])


@pytest.mark.skipif(TORCH not in [(2, 11), (2, 16)], reason="four ranks compile it, so it runs on two releases only")
@isolated(gloo=4, own_processes="threads share Dynamo's cache, and would recompile")
def test_the_mixture_of_experts_trains_as_one_graph_with_the_losses_of_a_single_process():
    torch._dynamo.config.error_on_recompile = True
    assert len(train(backend="aot_eager")) == 4  # Each step compares its loss.
