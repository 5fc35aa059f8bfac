"""A read of a device's memory stalls the stream, and fails while a CUDA graph is captured. No warm path may add one.

The local tensors here are on the meta device, so that every such read raises, also through `tolist()` or from C++.
Unlike fake tensors, they leave the caches of plans in use.
"""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

import dtensor_fixes
from dtensor_fixes.reproducers.harness import isolated, make_mesh
from tests.cuda_ops import calls
from tests.cuda_ops.calls import S0, S1, P, R
from tests.cuda_ops.placing import placed

aten = torch.ops.aten


def with_backward(result):
    result.backward(torch.ones_like(result))


def programs(on_device):
    """Each takes a path of some fix, on one release at least. The shards are uneven."""

    def rows(*shape, **options):
        return on_device(shape or (5, 4), S0, **options)

    def assign_data():
        torch.nn.Parameter(rows()).data = rows()

    def clip():
        parameters = [torch.nn.Parameter(rows()), torch.nn.Parameter(on_device((4,), R))]
        for parameter in parameters:
            parameter.grad = torch.ones_like(parameter)
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)

    def batch_norm():
        vectors = [on_device((5,), R) for _ in range(4)]
        calls.batch_norm(aten.cudnn_batch_norm, True)(on_device((2, 5, 3, 3), S1), *vectors)

    def unscale():
        found_inf, inv_scale = torch.zeros(2, device="meta")
        torch._amp_foreach_non_finite_check_and_unscale_([on_device((4,), R), rows()], found_inf, inv_scale)

    labels = rows(5, dtype=torch.int64)
    heads = [on_device((1, count, 6, 8), S1, requires_grad=True) for count in (12, 3, 3)]
    return {
        "cast of a Partial": lambda: on_device((4,), P).long(),
        "arithmetic on a Partial": lambda: 1 / (on_device((4,), P) + 1),
        "mixed Partials": lambda: on_device((4,), P) + on_device((4,), Partial("max")),
        "norm": lambda: torch.linalg.vector_norm(rows(), -1, 0).full_tensor(),
        "mean": lambda: rows().mean(0).full_tensor(),
        "argmax": lambda: rows().argmax(0),
        "in place": lambda: rows().cumsum_(0),
        "fallback": lambda: torch.renorm(rows(), 2, 1, 1.0),
        "activation": lambda: with_backward(F.hardswish(rows(requires_grad=True))),
        "cross entropy": lambda: with_backward(F.cross_entropy(rows(requires_grad=True), labels)),
        "squared error": lambda: with_backward(F.mse_loss(rows(requires_grad=True), rows())),
        "convolution": lambda: F.conv1d(on_device((2, 4, 6), R), rows(5, 4, 3)),
        "data assignment": assign_data,
        "clipping": clip,
        "grouped-query attention": lambda: with_backward(calls.flash(*heads, p=0.5)),
        "batch norm": batch_norm,
        "dropout": lambda: aten.native_dropout(on_device((4,), P), 0.5, True),
        "gradient scaler": unscale,
    }


@isolated(fake=2, cpu_only="its tensors are on the meta device")
def test_no_warm_path_reads_a_device():
    mesh = make_mesh(2)

    def on_device(shape, placement, requires_grad=False, dtype=torch.float32):
        whole = torch.empty(shape, dtype=dtype, device="meta")
        local = whole.chunk(2, placement.dim)[0].contiguous() if isinstance(placement, Shard) else whole
        result = DTensor.from_local(local, mesh, [placement], shape=whole.shape, stride=whole.stride())
        return result.requires_grad_(requires_grad)

    for program in programs(on_device).values():
        program()
        program()
    passed = {effect.id for effect in dtensor_fixes.effects()}
    assert passed >= {"batch-norm-strategies", "in-place-redistribution", "grouped-query-heads", "found-inf-reduction"}

    local = on_device((1,), Replicate()).to_local()
    for read in (torch.Tensor.item, torch.Tensor.tolist, torch.Tensor.cpu, bool):
        with pytest.raises((RuntimeError, NotImplementedError), match="meta"):
            read(local)


def reads_of(program):
    reading = {"aten::_local_scalar_dense", "aten::equal", "aten::nonzero"}
    with (
        mock.patch.object(torch.Tensor, "tolist", side_effect=AssertionError),
        torch.autograd.profiler.profile() as run,
    ):
        program()
    return [event.name for event in run.function_events if event.name in reading]


@isolated(fake=2, own_processes="it replaces a method", cpu_only="it watches a CPU's ops")
def test_no_write_through_a_gathered_view_reads_a_tensor():
    """Views of meta tensors are not followed, so these are real, and the profiler looks for reads."""
    base = placed(torch.randn(5, 4), make_mesh(2), S0)

    def write():
        base[3].mul_(2)
        base[1:4][0].add_(1)
        base.t().mul_(2)

    write()
    assert "gathered-view-writes" in {effect.id for effect in dtensor_fixes.effects()}
    assert reads_of(write) == []
    assert reads_of(lambda: bool(base.to_local()[0, 0])) == ["aten::_local_scalar_dense"]
