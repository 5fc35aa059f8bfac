import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from meta_overrides import broadcast_source, has_internal_overlap, refuse_overlap

layouts = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), max_size=4)
shapes = st.lists(st.integers(0, 3), max_size=3)


def refuses(copy, destination, source):
    try:
        copy(destination, source)
    except RuntimeError as error:
        return str(error)
    return None


def no_checks(self, src, non_blocking):
    return self


def unbacked_size(env):
    size = env.create_unbacked_symint()
    torch._check(size >= 0)
    return size


@given(layouts)
@example([(0, 1), (3, 0)])
@example([(2, 1), (2, 1)])
def test_concrete_verdict_and_message_are_eagers(layout):
    sizes, strides = [size for size, _ in layout], [stride for _, stride in layout]
    destination, source = torch.empty_strided(sizes, strides), torch.ones(sizes)
    message = refuses(torch.Tensor.copy_, destination, source)
    assert has_internal_overlap(sizes, strides) is (message is not None)
    assert refuses(refuse_overlap(no_checks), destination, source) == message


@given(layouts.filter(len), st.data())
def test_symbolic_verdict_holds_for_every_value(layout, data):
    sizes, strides = [size for size, _ in layout], [stride for _, stride in layout]
    hidden = data.draw(st.sampled_from([sizes, strides]))
    index = data.draw(st.integers(0, len(layout) - 1))
    want, value = has_internal_overlap(sizes, strides), hidden[index]
    hidden[index] = symbol = unbacked_size(ShapeEnv())
    verdict = has_internal_overlap(sizes, strides)
    if isinstance(verdict, torch.SymBool):
        verdict = bool(verdict.node.expr.subs(symbol.node.expr, value))
    assert verdict is want


def test_three_verdicts_without_a_guard():
    env = ShapeEnv()
    u0, u1 = unbacked_size(env), unbacked_size(env)
    assert has_internal_overlap((u0 + u1, 2), (5, 1)) is False
    assert has_internal_overlap((3, u0), (u0, 1)) is False
    assert has_internal_overlap((u0 + 1, 4), (1, 0)) is True
    assert isinstance(has_internal_overlap((u0, 4), (1, 0)), torch.SymBool)
    assert not env.guards


@given(shapes, shapes)
def test_broadcast_verdict_is_eagers(destination_shape, source_shape):
    destination, source = torch.empty(destination_shape), torch.empty(source_shape)
    refused = refuses(broadcast_source(no_checks), destination, source) is not None
    assert refused == (refuses(torch.Tensor.copy_, destination, source) is not None)


@pytest.mark.parametrize("source", [2.5, torch.ones(3)])
def test_kernel_gets_a_source_that_fits(source):
    got = broadcast_source(lambda self, src, non_blocking: src)(torch.empty(2, 3), source)
    assert got.shape == (2, 3) if isinstance(source, torch.Tensor) else got == source
