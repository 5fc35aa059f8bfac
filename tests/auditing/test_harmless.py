"""A right job gets no findings, the same results, and no hang."""

import threading

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    loss_parallel,
    parallelize_module,
)

import dtensor_fixes
from dtensor_fixes.auditing.limits import parse_bytes
from dtensor_fixes.reproducers.harness import compiled, isolated, make_mesh


def train(mesh, dtype):
    torch.manual_seed(0)
    layers = (
        nn.Embedding(32, 16),
        nn.LayerNorm(16),
        nn.Linear(16, 20),
        nn.Dropout(),
        nn.Linear(20, 16),
        nn.Linear(16, 32),
    )
    model = nn.Sequential(*layers)
    plan = {
        "0": RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1), use_local_output=False),
        "1": SequenceParallel(),
        "2": ColwiseParallel(input_layouts=Shard(1), use_local_output=False),
        "4": RowwiseParallel(use_local_output=False),
        "5": ColwiseParallel(use_local_output=False),
    }
    parallelize_module(model, mesh["tp"], plan)
    fully_shard(model, mesh=mesh["dp"], mp_policy=MixedPrecisionPolicy(param_dtype=dtype))
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    for _ in range(2):
        tokens = torch.randint(32, (2, 2, 6))[mesh.get_local_rank("dp")]
        with loss_parallel():
            F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
    return [*(each.to_local() for each in model.parameters()), torch.get_rng_state()]


@isolated(gloo=4)
def test_training_is_clean_and_unchanged_to_the_bit():
    mesh, dtype = make_mesh(2, 2, names=("dp", "tp")), torch.bfloat16
    with dtensor_fixes.audit() as result:
        audited = train(mesh, dtype)
    assert not result.findings and result.checked > 100, str(result)
    assert all(map(torch.equal, audited, train(mesh, dtype)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@isolated(gloo=4)
def test_rounding_ties_and_unspecified_values_are_no_findings(dtype):
    mesh = make_mesh(4)
    long, wide = (
        distribute_tensor(each.to(dtype), mesh, [Shard(0)]) for each in (torch.rand(200_000), torch.randn(4096, 9))
    )
    ties = distribute_tensor(torch.randint(3, (7, 5)).to(dtype), mesh, [Shard(1)])
    torch.manual_seed(dist.get_rank())
    pending = DTensor.from_local(torch.randn(500, 8).to(dtype), mesh, [Partial()])
    with dtensor_fixes.audit() as result:
        for x in (long, wide, wide * 100 + 1000, pending):
            x.sum(), x.mean(0), x.norm(), x.var(), x.softmax(0), x.cumsum(0), x.abs().amax()
        (wide.t() @ wide).full_tensor()
        (
            pending > 0,
            pending.floor(),
            pending.long(),
            pending.reciprocal(),
            pending.argmax(1),
            ties.max(1),
            pending.sort(1),
        )
        ties.topk(2, 1), ties.sort(1), (ties / 0).sum(0), ties.log().exp()
        replicated = ties.redistribute(placements=[Replicate()])
        F.dropout(replicated).sin(), torch.rand_like(replicated).cos(), torch.empty_like(replicated).detach().fill_(1)
    assert not result.findings, str(result)


@isolated(gloo=4)
def test_stages_on_sub_meshes_and_ops_of_one_rank():
    stages = [DeviceMesh("cpu", ranks) for ranks in ([0, 1], [2, 3])]
    stage, rank = dist.get_rank() // 2, dist.get_rank()
    x, absent = (DTensor.from_local(torch.randn(3 + n), stages[n], [Shard(0)]) for n in (stage, 1 - stage))
    with dtensor_fixes.audit(timeout=2) as result:
        absent.neg()
        if rank == 0:
            x.sin().cos()
        for function in [torch.exp, torch.tanh, torch.sum][stage:]:
            function(x)
    assert (result.checked, result.findings) == (3 - stage, [])
    assert [each.op for each in result.not_checked] == ["aten.sin.default", "aten.cos.default"] * (rank == 0)


@isolated(gloo=2)
def test_what_is_not_checked_is_listed():
    mesh = make_mesh(2)
    small, large = (distribute_tensor(torch.randn(size), mesh, [Shard(0)]) for size in (4, 1000))
    function = compiled(lambda x: x.sin().redistribute(placements=[Replicate()]))
    with dtensor_fixes.audit("1 kB") as result:
        small + 1, small + 2, large + 1
        function(small)
        thread = threading.Thread(target=small.neg)
        thread.start()
        thread.join()
    assert [each.op for each in result.not_checked] == ["aten.add.Tensor", "torch.compile", "aten.neg.default"]
    assert result.checked == 1 and "limit of 1,000 bytes" in str(result)

    with torch.compiler.set_stance("force_eager"), dtensor_fixes.audit() as result:
        function(small)
    assert (result.checked, result.not_checked) == (2, [])


@isolated(gloo=2)
def test_modes_do_not_see_it_and_an_error_ends_it():
    x = distribute_tensor(torch.randn(4), make_mesh(2), [Shard(0)])
    with pytest.raises(RuntimeError), dtensor_fixes.audit() as result, CommDebugMode() as collectives:
        x.sum().full_tensor()
        x.view(3)
    checked = result.checked
    x.exp()
    assert collectives.get_total_counts() == 1 and result.checked == checked >= 2


@pytest.mark.parametrize("typed, size", [(0, 0), (1e9, 10**9), ("512MB", 512 * 10**6), (" 1.5 GiB", 3 * 2**29)])
def test_sizes_as_people_type_them(typed, size):
    assert parse_bytes(typed) == size


@pytest.mark.parametrize("options", [{"max_bytes": -1}, {"max_bytes": "lots"}, {"timeout": 0}], ids=str)
def test_bad_settings(options):
    with pytest.raises(ValueError, match="number of"):
        dtensor_fixes.audit(**options)
