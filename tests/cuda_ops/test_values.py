"""CUDA's own operators on gloo, through CPU kernels, against the same calls on plain tensors."""

import contextlib

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import Partial
from torch.distributed.tensor.experimental import context_parallel

from dtensor_fixes.reproducers.harness import assert_same, compiled, make_mesh
from tests.cuda_ops import calls
from tests.cuda_ops.calls import FAMILIES, S0, S1, S2, P, R, on_each_mesh_dim
from tests.cuda_ops.kernels import cuda_kernels, gathering_float8
from tests.cuda_ops.placing import on_ranks, placed
from tests.fixes.collectives import with_collectives
from tests.releases import TORCH

aten = torch.ops.aten


def check(call, mesh, wrap=lambda function: function):
    """Compares the result, the gradients, and every input afterwards, such as the running statistics."""
    torch.manual_seed(0)  # Uneven shards have drawn different amounts.
    inputs = [placed(whole, mesh, placements) for whole, placements in zip(call.inputs, call.placements, strict=True)]
    got, want = wrap(call.function)(*inputs), call.function(*call.inputs)
    assert_same(got, want, f"result of {call}")
    if call.stays is not None:
        assert got.placements == on_each_mesh_dim(call.stays), str(call)
    if want.requires_grad:
        reduced = tuple(R if placement.is_partial() else placement for placement in got.placements)
        grad = torch.randint(-1, 2, want.shape, generator=torch.Generator().manual_seed(0)).to(want.dtype)
        got.backward(placed(grad, mesh, call.gradient or reduced))
        want.backward(grad)
    for position, (tensor, whole) in enumerate(zip(inputs, call.inputs)):
        if whole.requires_grad:
            assert_same(tensor.grad, whole.grad, f"gradient {position} of {call}")
        elif whole.itemsize > 1:  # not float8
            assert_same(tensor, whole, f"input {position} after {call}")


def check_family(family, mesh):
    selected = [call for call in FAMILIES[family]() if call.mesh_ndim == mesh.ndim]
    assert selected
    with cuda_kernels(), gathering_float8() if family == "scaled_mm" else contextlib.nullcontext():
        for call in selected:
            check(call, mesh)


@pytest.mark.parametrize("family", FAMILIES)
@on_ranks(3)
def test_on_three_ranks(family):
    check_family(family, make_mesh(3))


@on_ranks(4)
def test_on_two_mesh_dimensions():
    mesh = make_mesh(2, 2)
    for family in FAMILIES:
        torch.manual_seed(0)
        check_family(family, mesh)


@on_ranks(1)
def test_the_kernels_compute_what_torch_does():
    """The other tests compare a kernel with itself."""
    query, key, value = calls.qkv(2, 4, 2)
    bias, x, weight = calls.leaf(2, 4, 6, 8), calls.leaf(3, 6), calls.leaf(6)

    def attention(*inputs, **options):
        return F.scaled_dot_product_attention(*inputs, enable_gqa=True, **options)

    pairs = [
        (calls.flash, lambda *qkv: attention(*qkv, is_causal=True, scale=0.3), [query, key, value]),
        (calls.cudnn, attention, [query, key, value]),
        (calls.efficient, lambda q, k, v, b: attention(q, k, v, b[..., :6]), [*calls.qkv(2, 4), bias]),
        (calls.rms_norm, lambda x, w: x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * w, [x, weight]),
    ]
    with cuda_kernels():
        for function, reference, inputs in pairs:
            got, want = function(*inputs), reference(*inputs)
            assert_same(got, want)
            grad = torch.randn_like(want)
            for pair in zip(torch.autograd.grad(got, inputs, grad), torch.autograd.grad(want, inputs, grad)):
                assert_same(*pair, f"a gradient of {function.__name__}")


@on_ranks(2)
def test_the_backward_pass_of_attention_draws_the_mask_of_the_forward_pass():
    """The result is linear in the values, so its product with its gradient is theirs with their own."""
    mesh = make_mesh(2)
    layouts = [((R, R, R), S1), ((R, R, R), S0), ((S1, R, R), S0), ((S0, S1, S1), S0), ((S1, S1, S1), S1)]
    with cuda_kernels():
        for attend, bias_shape in [(calls.flash, None), (calls.efficient, (2, 4, 6, 8)), (calls.cudnn, (6, 6))]:
            for placements, of_gradient in layouts:
                inputs = [placed(whole, mesh, each) for whole, each in zip(calls.qkv(2, 4), placements)]
                bias = [placed(torch.randn(bias_shape), mesh, R)] if bias_shape else []
                grad = placed(torch.randn(2, 4, 6, 8), mesh, of_gradient)
                for p in (0.0, 0.5):  # The plan without dropout is cached first.
                    out = attend(*inputs, *bias, p=p)
                    [grad_value] = torch.autograd.grad(out, inputs[2], grad)
                    got, want = (grad_value * inputs[2]).sum(), (grad * out).sum()
                    assert_same(got, want.full_tensor(), f"{attend.__name__}, {placements}, {of_gradient}, {p}")


@on_ranks(2)
def test_ring_attention_and_ordinary_attention_take_turns():
    mesh, whole = make_mesh(2), calls.qkv(1, 6, 3)
    whole = [torch.cat([tensor, tensor[:, :, :2]], 2).detach().requires_grad_() for tensor in whole]
    order = [0, 1, 6, 7, 2, 3, 4, 5]  # in which context_parallel balances a causal mask
    with cuda_kernels():
        want = calls.flash(*whole)
        wanted_grads = torch.autograd.grad(want, whole, want)
        for is_ring in (False, True, False, True):
            tokens = order if is_ring else sorted(order)
            inputs = [placed(tensor[:, :, tokens], mesh, S2) for tensor in whole]
            ring = context_parallel(mesh, buffers=[torch.zeros(1, 8)], buffer_seq_dims=[1])
            with ring if is_ring else contextlib.nullcontext():
                got = calls.flash(*inputs)
                grads = torch.autograd.grad(got, inputs, got)
            for result, wanted in zip([got, *grads], [want, *wanted_grads]):
                assert_same(result, wanted[:, :, tokens], f"with is_ring={is_ring}")
            assert (got.placements == (S2,)) == is_ring


@on_ranks(2)
def test_compiled():
    mesh = make_mesh(2)
    projections = [calls.leaf(2, calls.LENGTH, heads, calls.WIDTH) for heads in (12, 3, 3)]
    layer = calls.Call("grouped layer", calls.in_a_layer(calls.flash), projections, [S2] * 3)
    training = calls.batch_norm(aten.cudnn_batch_norm, True)
    norm = calls.Call("batch norm", training, calls.batch_norm_inputs(2, 4), [S1, R, R, R, R])
    with cuda_kernels():
        check(layer, mesh, compiled)
        if TORCH >= (2, 11):  # Before that, a compiled function cannot write to a DTensor that it was passed.
            check(norm, mesh, compiled)


# The fused optimizers and the gradient scaler's ops have CPU kernels of torch's own.


def parameters_and_twins(layouts):
    wholes = [calls.leaf(rows, 2) for rows, _, _ in layouts]
    return [placed(whole, mesh, placements) for whole, (_, mesh, placements) in zip(wholes, layouts)], wholes


@on_ranks(3)
def test_fused_optimizers_under_a_scaler():
    mesh = make_mesh(3)
    layouts = [(2, mesh, R), (6, mesh, S0), (5, mesh, S0), (4, mesh, S0)]
    optimizers = [
        lambda parameters: torch.optim.Adam(parameters, 0.1, amsgrad=True, fused=True),
        lambda parameters: torch.optim.AdamW(parameters, torch.tensor(0.1), fused=True),
        lambda parameters: torch.optim.SGD(parameters, 0.1, foreach=True),
    ]
    if TORCH >= (2, 11):  # Earlier releases do not look for DTensors in the lists of an op that has no strategy.
        optimizers.append(lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.9, fused=True))
        optimizers.append(lambda parameters: torch.optim.Adagrad(parameters, 0.1, fused=True))
    for make_optimizer in optimizers:
        parameters, twins = parameters_and_twins(layouts)
        runs = [(make_optimizer(each), torch.amp.GradScaler("cpu", 4.0)) for each in (parameters, twins)]
        for overflows in (False, True, False):
            for parameter, twin in zip(parameters, twins):
                twin.grad = torch.randn_like(twin)
                twin.grad[0, 0] = torch.inf if overflows and twin is twins[-1] else 1
                parameter.grad = placed(twin.grad, mesh, parameter.placements)
            for optimizer, scaler in runs:
                scaler.scale(torch.ones(()))
                scaler.step(optimizer)
                scaler.update()
        assert [scaler.get_scale() for _, scaler in runs] == [2.0, 2.0]
        for parameter, twin in zip(parameters, twins):
            assert_same(parameter, twin, f"{len(twin)} rows after {type(runs[0][0]).__name__}")


@on_ranks(4)
def test_every_rank_hears_of_an_overflow_with_the_fewest_all_reduces():
    mesh, row = make_mesh(2, 2, names=["dp", "tp"]), make_mesh(4)
    # Where the first gradient's ranks are all there are, these are stock's all-reduces too.
    cases = [
        ([(mesh, (R, R)), (mesh, (R, R))], 0),
        ([(mesh, (S0, S1)), (mesh["dp"], S0), (row, S0)], 2),
        ([(mesh, (S0, R)), (mesh, (R, P))], 2),
        ([(mesh["dp"], S0), (mesh, (S0, S1))], 2),
        ([(mesh["dp"], S0), (mesh["tp"], S0)], 2),
        ([None, (row, S0)], 1),
    ]
    for layouts, all_reduces in cases:
        for overflows in (False, True):
            grads = [placed(torch.ones(4, 2), *layout) if layout else torch.ones(4, 2) for layout in layouts]
            if overflows and (dist.get_rank() == 3 or not all_reduces):
                grads[-1].to_local()[0, 0] = torch.inf
            found_inf = torch.zeros(())
            unscale = torch._amp_foreach_non_finite_check_and_unscale_
            _, collectives = with_collectives(unscale, grads, found_inf, torch.tensor(0.5))
            assert (found_inf.item(), sum(collectives.values())) == (overflows, all_reduces), layouts
            assert_same(grads[0], torch.full((4, 2), 0.5), "an unscaled gradient")


@on_ranks(2)
def test_a_scale_that_is_a_dtensor_is_updated():
    mesh = make_mesh(2)
    scale, growth = placed(torch.tensor([4.0]), mesh, R), placed(torch.zeros(1, dtype=torch.int32), mesh, R)
    torch._amp_update_scale_(scale, growth, placed(torch.ones(1), mesh, Partial("max")), 2, 0.5, 9)
    assert_same(scale, torch.tensor([2.0]))


@on_ranks(2)
def test_a_rank_whose_expert_got_no_gradient_hears_of_an_overflow():
    mesh = make_mesh(2)
    dense, experts = (torch.nn.Parameter(placed(torch.ones(2, 4), mesh, placement)) for placement in (R, S0))
    optimizer, scaler = torch.optim.SGD([dense, experts], lr=0.1), torch.amp.GradScaler(mesh.device_type)
    loss = dense.to_local().sum()
    if mesh.get_rank() == 0:
        loss = loss + experts.to_local().sum() * torch.inf
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    assert_same(dense.to_local().detach(), torch.ones(2, 4), "a weight after a skipped step")
