"""Whole programs against eager. UNBACKED_BACKEND=inductor runs them through code generation too, which is slow."""

import functools
import os

import pytest
import torch
import torch.nn.functional as F

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, refusal
from tests.meta_overrides.programs import CALLS, KERNELS

# This one applies Inductor's decompositions.
BACKEND = os.environ.get("UNBACKED_BACKEND", "aot_eager_decomp_partition")


def mask_of(count):
    return torch.randperm(7) < count


def results_and_gradient(call, x, y, keep):
    x = x.clone().requires_grad_()
    results = call(x, y, keep, keep.clone())
    total = sum(result.sin().sum() for result in results.values() if result.requires_grad)
    return {**results, "gradient": torch.autograd.grad(total, x)[0]}


@pytest.mark.parametrize("family", KERNELS)
@isolated()
def test_one_compile_is_right_for_many_rows_one_and_none(family):
    torch._dynamo.config.error_on_recompile = True
    programs = KERNELS[family] | CALLS.get(family, {})

    def whole(x, y, keep, also):
        rows, others = x[keep], y[also]
        return {name: program(rows, others) for name, program in programs.items()}

    call = compiled(whole, backend=BACKEND)
    for count in (5, 2, 1) if family == "fft" else (5, 2, 1, 0):  # Eager has no transform of no points.
        inputs = torch.rand(7, 4), torch.rand(7, 4), mask_of(count)
        got, want = results_and_gradient(call, *inputs), results_and_gradient(whole, *inputs)
        for name in want:
            assert_same(got[name], want[name], f"{name} of {count} rows")


@isolated()
def test_counts_that_really_differ_are_refused_at_run_time():
    x, y = torch.rand(7, 4), torch.rand(7, 4)
    for program in (F.mse_loss, F.cross_entropy, lambda rows, _: F.binary_cross_entropy(rows, y[:3])):
        call = compiled(lambda keep, also, program=program: program(x[keep], y[also]), backend=BACKEND)
        call(mask_of(3), mask_of(3))
        with refusal(RuntimeError, AssertionError):  # Inductor may get there first, with its own check of sizes
            call(mask_of(2), mask_of(3))


@isolated()
def test_dropout_draws_what_eager_draws():
    def program(x, keep):
        rows = x[keep]
        return F.dropout1d(rows, 0.3) + F.alpha_dropout(rows, 0.3, True) + F.feature_alpha_dropout(rows, 0.3, True)

    call, x, keep = compiled(program), torch.rand(7, 4, 2), mask_of(5)
    call(x, mask_of(0))
    torch.manual_seed(1)
    got = call(x, keep)
    torch.manual_seed(1)
    assert_same(got, program(x, keep))


@pytest.mark.parametrize("dynamic", [False, True])
@isolated()
def test_graphs_without_unbacked_sizes_are_stocks(dynamic):
    def program(x, y):
        return F.mse_loss(x, y), F.cross_entropy(x, y), x.logsumexp(0), x.roll(1, 0), torch.cdist(x, y)

    def record(graphs, module, inputs):
        graphs.append(module.code)
        return module

    def graphs_of_program():
        graphs = []
        backend = torch._dynamo.backends.common.aot_autograd(
            fw_compiler=functools.partial(record, graphs), decompositions=torch._inductor.decomposition.decompositions
        )
        compiled(program, backend=backend, dynamic=dynamic)(torch.rand(5, 4), torch.rand(5, 4))
        return graphs

    patched = graphs_of_program()
    with dtensor_fixes.disabled():
        assert patched == graphs_of_program() != []
