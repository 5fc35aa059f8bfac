"""The input step and the weight step of zero-bubble schedules add up to one backward pass."""

import copy

import hypothesis
import hypothesis.strategies as st
import torch
from torch import nn
from torch.distributed.pipelining._backward import stage_backward_input, stage_backward_weight
from torch.utils.checkpoint import checkpoint

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated
from tests.releases import needs_torch

# Each takes two earlier values, which may be weights.
OPS = {
    "add": lambda a, b: a + b,
    "mul": lambda a, b: (a * b).tanh(),
    "matmul": lambda a, b: (a @ b).sin(),
    "view": lambda a, b: a.t().t(),
    "second output": lambda a, b: torch._foreach_mul([a.sin(), a.cos()], [b, b])[1],
    "both outputs": lambda a, b: torch.sub(*torch._foreach_mul([a.sin(), b.cos()], [b, a])),
}
PICKS = st.integers(0, 20)


def assert_split_is_whole(stage, module, inputs):
    """Over two microbatches, whose input steps both come first."""
    whole, pending = copy.deepcopy(module), []
    for _ in range(2):
        ours = [torch.randn(3, 3, requires_grad=needs_grad) for needs_grad in inputs]
        theirs = copy.deepcopy(ours)
        outputs = stage(whole, *theirs)
        grads = [torch.randn_like(output) for output in outputs]
        for output, grad in zip(outputs, grads):
            if output.requires_grad:
                output.backward(grad.clone(), retain_graph=True)
        got, groups = stage_backward_input(stage(module, *ours), grads, ours, module.parameters())
        pending.append(groups)
        for grad, want in zip(got, theirs, strict=True):
            if want.grad is None:
                assert grad is None or not grad.any()
            else:
                assert_same(grad, want.grad, "gradient of an input")
    for groups in pending:
        stage_backward_weight(module.parameters(), groups)
    for (name, got), want in zip(module.named_parameters(), whole.parameters()):
        if want.grad is None:
            assert got.grad is None or not got.grad.any(), name
        else:
            assert_same(got.grad, want.grad, f"gradient of {name}")


@needs_torch("2.10", "unused inputs and outputs with no gradient are not mended")
@isolated()
def test_any_graph_of_inputs_and_weights():
    @hypothesis.settings(max_examples=200)
    @hypothesis.given(
        st.lists(st.tuples(st.sampled_from(sorted(OPS)), PICKS, PICKS), min_size=1, max_size=8),
        st.sets(PICKS, max_size=2),
        st.lists(st.booleans(), min_size=1, max_size=2),
    )
    def check(steps, other_outputs, inputs):
        def stage(weights, *values):
            values = [*values, *weights]
            for op, first, second in steps:
                values.append(OPS[op](values[-1 - first % len(values)], values[second % len(values)]))
            returned = {len(values) - 1, *(len(values) - 1 - pick % len(steps) for pick in other_outputs)}
            return [values[index] for index in sorted(returned)]

        torch.manual_seed(0)
        assert_split_is_whole(stage, nn.ParameterList(torch.randn(3, 3) for _ in range(3)), inputs)

    check()


@isolated()
def test_reused_layers():
    def looped(block, x):
        return [block(block(block(x)))]

    def recomputed(block, x):
        return [checkpoint(block, checkpoint(block, x, use_reentrant=False), use_reentrant=False)]

    def around_another(block, x):
        return [block[0](block(x)).tanh()]

    def in_autocast(block, x):
        # Both uses share one cast of the weight.
        weight = block[0].weight.double()
        return [(block[2]((x.double() @ weight).float()).double() @ weight).float()]

    for stage in (looped, recomputed, around_another, in_autocast):
        assert_split_is_whole(stage, nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3), nn.Linear(3, 3)), [True])


@isolated()
def test_a_compiled_block_with_two_outputs():
    gate = compiled(lambda x, weight: ((x @ weight).sin(), (x * weight).cos()))
    with torch._functorch.config.patch(donated_buffer=False):
        assert_split_is_whole(lambda layer, x: list(gate(x, layer.weight)), nn.Linear(3, 3, bias=False), [True])


@needs_torch("2.16", "the input step takes only tensors")
@isolated()
def test_an_output_that_is_no_tensor():
    layer, x = nn.Linear(3, 3), torch.randn(2, 3, requires_grad=True)
    _, groups = stage_backward_input([layer(x), 7], [torch.ones(2, 3), None], [x], layer.parameters())
    stage_backward_weight(layer.parameters(), groups)
    assert_same(layer.bias.grad, torch.full((3,), 2.0))
