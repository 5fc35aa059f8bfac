"""CUDA's own operators on a "cuda" mesh of fake tensors, where torch's meta kernels make CUDA's checks and layouts.

Autograd cannot run there, so each backward op is called as its derivative formula calls it.
"""

from unittest import mock

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, _dispatch
from torch.distributed.tensor.debug import CommDebugMode
from torch.overrides import TorchFunctionMode

from dtensor_fixes.reproducers.harness import isolated
from dtensor_fixes.sharding.shard_sizes import local_shape
from dtensor_fixes.sharding.strategies import has_strategy
from tests.cuda_ops.calls import FAMILIES, on_each_mesh_dim
from tests.releases import needs_torch

aten = torch.ops.aten


def flash_backward(args, results):
    out, logsumexp, *sequences, state, unused, _ = results
    inputs = out, *args[:3], out, logsumexp, *sequences, *args[3:5], state, unused
    return aten._scaled_dot_product_flash_attention_backward(*inputs)


def efficient_backward(args, results):
    wanted = [True, True, True, False]
    return aten._scaled_dot_product_efficient_attention_backward(results[0], *args[:4], *results, 0.0, wanted)[:3]


def cudnn_backward(args, results):
    out, logsumexp, *sequences, seed, offset, _ = results
    inputs = out, *args[:3], out, logsumexp, seed, offset, args[3], *sequences, 0.0, False
    return aten._scaled_dot_product_cudnn_attention_backward(*inputs)


def native_batch_norm_backward(args, results):
    image, weight, _, mean, var, training, _, eps = args
    return aten.native_batch_norm_backward(
        results[0], image, weight, mean, var, *results[1:3], training, eps, [True] * 3
    )


def vendor_batch_norm_backward(op):
    def backward(args, results):
        image, weight, _, mean, var, training, _, eps = args
        if not training:
            return native_batch_norm_backward(args, results)
        return op(image, results[0], weight, mean, var, *results[1:3], eps, *results[3:])

    return backward


def rms_norm_backward(args, results):
    x, shape, weight, _ = args
    return aten._fused_rms_norm_backward(results[0], x, shape, results[1], weight, [True, weight is not None])


def grouped_mm_backward(args, result):
    return torch._grouped_mm(result, args[1].mT, *args[2:]), torch._grouped_mm(args[0].mT, result, *args[2:])


BACKWARD = {
    aten._scaled_dot_product_flash_attention: flash_backward,
    aten._scaled_dot_product_efficient_attention: efficient_backward,
    aten._scaled_dot_product_cudnn_attention: cudnn_backward,
    aten.native_batch_norm: native_batch_norm_backward,
    aten.cudnn_batch_norm: vendor_batch_norm_backward(aten.cudnn_batch_norm_backward),
    aten.miopen_batch_norm: vendor_batch_norm_backward(aten.miopen_batch_norm_backward),
    aten._fused_rms_norm: rms_norm_backward,
    aten.native_dropout: lambda args, results: [aten.native_dropout_backward(*results, 2.0)],
    torch._grouped_mm: grouped_mm_backward,
}


class Tape(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.recorded = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        results = function(*args, **kwargs or {})
        if function in BACKWARD:
            self.recorded.append((BACKWARD[function], args, results))
        return results

    def gradients(self):
        grads = [grad for backward, args, results in self.recorded for grad in backward(args, results)]
        return [grad for grad in grads if grad is not None]


def on_cuda(whole):
    return torch.empty_strided(whole.shape, whole.stride(), dtype=whole.dtype, device="cuda")


def distributed(whole, mesh, placements):
    shape, placements = list(whole.shape), on_each_mesh_dim(placements)
    for placement, ranks, rank in zip(placements, mesh.shape, mesh.get_coordinate()):
        if placement.is_shard():
            chunk = -(-shape[placement.dim] // ranks)
            shape[placement.dim] = max(0, min(chunk, shape[placement.dim] - chunk * rank))
    local = torch.empty_permuted(shape, whole.dim_order(), dtype=whole.dtype, device="cuda")
    return DTensor.from_local(local, mesh, placements, shape=whole.shape, stride=whole.stride())


def plan_of(call, mesh):
    """Checks shapes and dtypes against plain tensors. Returns what the ranks must agree on."""
    with Tape() as plain:
        want = call.function(*map(on_cuda, call.inputs))
    inputs = [distributed(whole, mesh, placements) for whole, placements in zip(call.inputs, call.placements)]
    with CommDebugMode() as communication:
        with Tape() as tape:
            got = call.function(*inputs)
        if call.stays is not None:
            assert (got.placements, communication.get_total_counts()) == (on_each_mesh_dim(call.stays), 0), str(call)
        results = [got, *tape.gradients()]
    for result, wanted in zip(results, [want, *plain.gradients()], strict=True):
        local = result._local_tensor
        assert (result.shape, result.dtype, local.dtype) == (wanted.shape, wanted.dtype, wanted.dtype), str(call)
        assert (list(local.shape), local.device.type) == (local_shape(result._spec), "cuda"), str(call)
    assert got.stride() == want.stride(), str(call)
    collectives = sorted((str(op), count) for op, count in communication.get_comm_counts().items())
    return [result.placements for result in results], collectives


def write_plans(family, shape, path):
    with mock.patch.object(torch.cuda, "is_initialized", return_value=True):  # Or the mesh may look for a GPU.
        mesh = init_device_mesh("cuda", shape)
    calls = [call for call in FAMILIES[family]() if call.mesh_ndim == mesh.ndim]
    # The tracker of random ops reads the state of a GPU's generator.
    with mock.patch.object(_dispatch, "is_rng_supported_mesh", return_value=False), FakeTensorMode():
        path.write_text("\n".join(f"{call}: {plan_of(call, mesh)}" for call in calls))


@needs_torch("2.10", "copying a fake CUDA tensor needs a driver")
@pytest.mark.parametrize("family", FAMILIES)
def test_the_first_rank_and_the_last_make_the_same_sound_plans(family, tmp_path):
    for ranks, shape in [(3, (3,)), (4, (2, 2))]:
        isolated(fake=ranks, rank=0)(write_plans)(family, shape, tmp_path / "first")
        isolated(fake=ranks, rank=ranks - 1)(write_plans)(family, shape, tmp_path / "last")
        assert (tmp_path / "first").read_text() == (tmp_path / "last").read_text() != ""


@isolated()
def test_no_batch_norm_is_planned_through_its_decomposition():
    """That tries every combination of placements of up to eight tensors, which takes minutes."""
    names = """
        native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training _batch_norm_with_update
        _batch_norm_no_update cudnn_batch_norm miopen_batch_norm
        native_batch_norm_backward batch_norm_backward cudnn_batch_norm_backward miopen_batch_norm_backward
    """
    assert [name for name in names.split() if not has_strategy(getattr(aten, name).default)] == []
