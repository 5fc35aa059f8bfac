import copy

import pytest
import torch
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.fixes.pending import laid_out
from tests.fixes.views.calls import calls_in
from tests.programs import run_code
from tests.releases import TORCH


@isolated(gloo=2)
def test_weights_are_swapped_and_swapped_back_under_fsdp():
    plain, batch = torch.nn.Linear(3, 5), torch.randn(2, 3)
    results = []
    for layer in (fully_shard(copy.deepcopy(plain), mesh=make_mesh(2)), plain):
        layer(batch).sum().backward()
        backup = layer.weight.data
        layer.weight.data = backup * 2
        doubled = layer(batch)
        doubled.sum().backward()
        layer.weight.data = backup
        torch.optim.SGD(layer.parameters(), lr=0.1).step()
        results.append(torch.cat([doubled, layer(batch)]))
    assert_same(*results)


class Clamped(torch.nn.Linear):
    limit = 0.2

    def forward(self, x):
        self.weight.data = self.weight.data.clamp(-self.limit, self.limit)
        return super().forward(x)


class Perturbed(torch.nn.Linear):
    def forward(self, x):
        backup = self.weight.data
        self.weight.data = backup + 1
        result = super().forward(x)
        self.weight.data = backup
        return result


def under_fsdp_and_tp(layer, **options):
    mesh = make_mesh(2, 2, names=("dp", "tp"))
    parallelize_module(layer, mesh["tp"], ColwiseParallel(output_layouts=Replicate()))
    return fully_shard(layer, mesh=mesh["dp"], **options)


@isolated(gloo=4)
def test_training_follows_an_assignment_in_the_forward_pass():
    batch = torch.randn(2, 4)
    for kind, rows, reshard in [(Clamped, 8, False), (Clamped, 6, True), (Perturbed, 2, True), (Perturbed, 8, False)]:
        plain = kind(4, rows, bias=False)
        split = under_fsdp_and_tp(copy.deepcopy(plain), reshard_after_forward=reshard)
        for layer in (plain, split):
            optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
            for _ in range(3):
                layer(batch).square().mean().backward()
                optimizer.step()
                optimizer.zero_grad()
        assert_same(split.weight, plain.weight, f"{kind.__name__} with {rows} rows")


@isolated(gloo=4)
def test_an_assignment_that_changes_nothing_does_not_round_the_shards():
    for layer in (Clamped(4, 8, bias=False), Perturbed(4, 8, bias=False)):
        layer.limit, before = 100, layer.weight.detach().clone()
        under_fsdp_and_tp(layer, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
        layer(torch.randn(2, 4)).sum().backward()
        assert torch.equal(layer.weight.full_tensor(), before)


@isolated(gloo=3)
def test_the_new_shard_is_read_only_when_it_is_gathered():
    """As after a non-blocking copy. Four rows leave the last rank with none, and five with a short shard."""
    for rows in (4, 5):
        layer = fully_shard(torch.nn.Linear(4, rows, bias=False), mesh=make_mesh(3), reshard_after_forward=True)
        weight = layer.weight
        with torch.no_grad():
            weight.data = destination = torch.full_like(weight, torch.nan)
            # On 2.9 the first forward pass moves a short shard to new storage, whatever else refers to the old.
            for value in (1.0, 2.0) if TORCH >= (2, 10) else (1.0,):
                destination.fill_(value)
                assert_same(layer(torch.eye(4)), torch.full((4, rows), value))
                layer.reshard()


@isolated(gloo=2)
def test_an_assignment_after_an_evaluation_pass_reaches_the_next_one():
    plain, batch = torch.nn.Linear(3, 5), torch.randn(2, 3)
    results = []
    for layer in (fully_shard(copy.deepcopy(plain), mesh=make_mesh(2)), plain):
        parameters = list(layer.parameters())
        with torch.no_grad():
            layer(batch)  # the root stays unsharded
            for parameter in parameters:
                parameter.data = parameter.data * 2
            results.append(layer(batch))
    assert_same(*results)


@isolated(gloo=2)
def test_release_and_restore():
    mesh, batch, plain = make_mesh(2), torch.randn(2, 3), torch.nn.Linear(3, 4)
    tensor_parallel = parallelize_module(copy.deepcopy(plain), mesh, ColwiseParallel(output_layouts=Replicate()))
    for layer in (tensor_parallel, fully_shard(copy.deepcopy(plain), mesh=mesh)):
        weight = layer.weight
        for kept in (weight.data, weight.data.clone(), weight.full_tensor().detach()):
            for placeholder in (torch.empty(0), kept.new_empty(0)):
                if type(kept) is torch.Tensor and type(placeholder) is not torch.Tensor:
                    continue
                weight.data = placeholder
                assert weight.numel() == 0
                weight.data = kept
                assert weight.shape == (4, 3)
        assert_same(layer(batch), plain(batch))


@isolated(gloo=2)
def test_fsdp_keeps_its_placements_and_refuses_another_shape():
    mesh = make_mesh(2)
    layer = fully_shard(torch.nn.Linear(3, 4, bias=False), mesh=mesh)
    weight = layer.weight
    weight.data, whole = laid_out(mesh, torch.randn(4, 3))
    assert weight.placements == (Shard(0),)
    with pytest.raises(RuntimeError, match=r"data-assignment: .* before fully_shard"):
        weight.data = weight.data.t()
    assert_same(layer(torch.eye(3)), whole.t())


@isolated(gloo=2)
def test_shape_dtype_and_placements_follow():
    mesh = make_mesh(2)
    weight = torch.nn.Parameter(laid_out(mesh, torch.randn(4, 3), Shard(0))[0])
    weight.data, whole = laid_out(mesh, torch.randn(2, 5, dtype=torch.float64), Shard(1))
    assert weight.requires_grad and weight.placements == (Shard(1),)
    assert_same(compiled(lambda w: w.data * w)(weight), whole * whole)
    weight.data = whole * 2
    assert weight.placements == (Shard(1),)
    assert_same(weight, whole * 2)
    with pytest.raises(RuntimeError, match="from_local"):
        weight.data = weight.to_local() * 2


@isolated(fake=2)
def test_the_cost_does_not_depend_on_the_model():
    mesh, counts = make_mesh(2), []
    unmanaged, models = torch.nn.Parameter(laid_out(mesh, torch.randn(4, 2), Shard(0))[0]), []
    for layers in (1, 1, 40):
        models.append(fully_shard(torch.nn.Sequential(*(torch.nn.Linear(2, 4) for _ in range(layers))), mesh=mesh))
        pairs = [(parameter, parameter.data.clone()) for parameter in (models[-1][-1].weight, unmanaged)]
        counts.append(calls_in(lambda pairs=pairs: [setattr(parameter, "data", new) for parameter, new in pairs]))
    assert counts[2] == counts[1]


@isolated(gloo=2, own_processes="it switches fixes")
def test_a_model_that_was_sharded_before_the_fix_or_materialized_later():
    mesh = make_mesh(2)
    with dtensor_fixes.disabled():
        earlier = fully_shard(torch.nn.Linear(3, 5, bias=False), mesh=mesh)
    earlier.weight.data = torch.ones_like(earlier.weight)
    later = fully_shard(torch.nn.Linear(3, 5, bias=False, device="meta"), mesh=mesh).to_empty(device=mesh.device_type)
    later.weight.data = torch.ones_like(later.weight)
    for layer in (earlier, later):
        assert_same(layer(torch.eye(3)), torch.ones(3, 5))


def test_it_lands_without_fsdp_and_follows_it():
    run_code("""
        import sys, dtensor_fixes, torch.distributed.tensor

        def reason():
            [status] = [status for status in dtensor_fixes.status() if status.id == "data-assignment"]
            assert status.state == "applied", status
            return status.reason

        assert ("reset_sharded_param" in reason()) == ("torch.distributed.fsdp" in sys.modules)
        import torch.distributed.fsdp
        assert "reset_sharded_param" in reason()
    """)
