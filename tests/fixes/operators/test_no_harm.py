"""Where stock is right or refuses safely, the fixes of operators must not do worse."""

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.experimental import context_parallel

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from dtensor_fixes.sharding.writes import written_parameters
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check, check_with_gradient, laid_out
from tests.releases import TORCH, needs_torch

aten = torch.ops.aten


@isolated(gloo=2)
def test_running_statistics_are_updated_in_every_layout():
    mesh = make_mesh(2)
    programs = {
        "training": lambda x, mean, var: F.batch_norm(x, mean, var, training=True),
        "evaluation": lambda x, mean, var: F.batch_norm(x, mean, var),
        "update_stats": lambda x, mean, var: torch.batch_norm_update_stats(x, mean, var, 0.1)[0],
    }
    if TORCH >= (2, 10):  # it calls alias, for which 2.9 has no strategy
        programs["instance_norm"] = F.instance_norm
    for name, program in programs.items():
        for batch, statistics in [(Shard(1), Shard(0)), (Shard(0), Shard(0)), (Shard(1), Replicate())]:
            mean, var = (laid_out(mesh, torch.rand(4), statistics) for _ in range(2))
            check(name, program, laid_out(mesh, torch.randn(6, 4, 3) + 3, batch), mean, var)
            assert_same(torch.stack([mean[0], var[0]]), torch.stack([mean[1], var[1]]), f"{name} on {batch}")


def test_every_write_that_torch_knows_of_beyond_the_schemas_is_known():
    schemas = [schema for schema in torch._C._jit_get_all_schemas() if schema.name.startswith("aten::")]
    undeclared = 0
    for schema in schemas:
        info = torch._C._SchemaInfo(schema)
        for position, argument in enumerate(schema.arguments):
            is_declared = argument.alias_info is not None
            if not is_declared and info.is_mutable(argument.name):
                op = getattr(getattr(aten, schema.name[len("aten::") :]), schema.overload_name or "default")
                assert (position, argument.name) in written_parameters(op, [True] * len(schema.arguments)), schema
                undeclared += 1
    assert undeclared >= 10


@needs_torch("2.11", "there is no such context")
@isolated(gloo=2)
def test_explicit_mode_refuses_the_gather():
    from torch.distributed.tensor._utils import ExplicitRedistributionContext

    x, _ = laid_out(make_mesh(2), torch.randn(5, 3), Shard(0))
    for call in (x.nonzero, lambda: x.view(-1), lambda: x.cumsum_(0)):
        with ExplicitRedistributionContext(), pytest.raises(RuntimeError, match="Implicit redistribution"):
            call()


def binary_cross_entropy(p, ids):
    return F.binary_cross_entropy(p, p.detach())


@isolated(gloo=2, own_processes="it switches fixes")
def test_a_sound_plan_of_stock_is_kept():
    mesh, compared = make_mesh(2), 0
    programs = [
        binary_cross_entropy,
        lambda p, ids: p.scatter(1, ids, 9.0),
        lambda p, ids: torch.isin(p, p.detach()[0]),
        lambda p, ids: F.hardswish(p),
        lambda p, ids: F.mse_loss(p, p.detach() * 2),
    ]
    for rows in (8, 5):
        (p, whole), (ids, all_ids) = (
            laid_out(mesh, tensor, Shard(0)) for tensor in (torch.rand(rows, 4), torch.randint(4, (rows, 1)))
        )
        for program in programs:
            try:
                with dtensor_fixes.disabled():
                    want, stocks = with_collectives(program, p, ids)
                    assert_same(want, program(whole, all_ids))
            except (RuntimeError, AssertionError):
                continue
            got, collectives = with_collectives(program, p, ids)
            assert (got.placements, collectives) == (want.placements, stocks)
            compared += 1
    assert compared >= 2


@isolated(gloo=2, own_processes="context_parallel replaces a function for all threads")
def test_attention_on_a_cpu_is_refused_under_context_parallel():
    mesh, (q, k, v) = make_mesh(2), torch.randn(3, 1, 2, 8, 8).unbind()
    by_sequence = [laid_out(mesh, tensor, Shard(2)) for tensor in (q, k, v)]
    check("its plan is cached", lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True), *by_sequence)
    buffers = [tensor.clone() for tensor in (q, k, v)]
    with context_parallel(mesh, buffers=buffers, buffer_seq_dims=[2] * 3), pytest.raises(RuntimeError):
        F.scaled_dot_product_attention(*buffers, is_causal=True)


@needs_torch("2.13", "multinomial has no strategy")
@isolated(gloo=2)
def test_sampling_with_a_generator():
    weights, _ = laid_out(make_mesh(2), torch.eye(4))
    drawn = torch.multinomial(weights, 1, generator=torch.Generator(weights.device))
    assert_same(drawn, torch.arange(4)[:, None])


@isolated(gloo=3)
def test_a_rank_outside_the_mesh_gets_through():
    x, whole = laid_out(DeviceMesh(make_mesh(3).device_type, [0, 1]), torch.randn(4, 4), Shard(0))
    results = x.sum(0).fill_(3), torch.linalg.matrix_exp(x)
    if dist.get_rank() < 2:
        assert_same(results[0], torch.full((4,), 3.0))
        assert_same(results[1], torch.linalg.matrix_exp(whole))
    dist.barrier()


@isolated(gloo=2)
def test_clipping_is_refused_on_a_rank_that_lacks_a_mesh():
    meshes = [DeviceMesh(make_mesh(2).device_type, [rank]) for rank in range(2)]
    parameters = [torch.nn.Parameter(laid_out(mesh, torch.ones(2))[0]) for mesh in meshes]
    for parameter in parameters:
        parameter.grad = parameter.detach().clone()
    with pytest.raises(RuntimeError, match="clip-across-meshes: this rank is not on"):
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)


@isolated(gloo=2)
def test_formulas_get_their_hooks_in_the_forward_pass():
    x = laid_out(make_mesh(2), torch.rand(4, 4) + 0.5, Shard(0))
    for _ in range(2):  # planned, and then warm
        check_with_gradient("written to since", lambda x: x.select_scatter(x[0] * 2, 0, 1).mul_(2).add_(1), x)
        check_with_gradient("compiled", lambda x: x.trace() + x.prod(), x, wrap=compiled)
    leaf = x[0].detach().requires_grad_()
    for loss in [leaf.trace(), leaf.trace() * 2]:  # as in a pipeline
        loss.backward()
    assert_same(leaf.grad, 3 * torch.eye(4))


@isolated(fake=2)
def test_compiled_autograd_after_an_index_put_of_dtensors():
    mesh, ids = make_mesh(2), torch.tensor([0, 2])
    x, index, values = (DTensor.from_local(each, mesh) for each in (torch.randn(4, 4), ids, torch.randn(2, 4)))
    x.requires_grad_().index_put((index,), values).sum().backward()
    plain = torch.randn(4, 4, requires_grad=True)
    loss = plain.index_put((ids,), torch.randn(2, 4)).sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager", fullgraph=True)):
        loss.backward()
    assert plain.grad.sum() == 8
