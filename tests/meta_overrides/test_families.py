"""Each kernel runs on fake tensors with unbacked rows. With numbers put in for those, it must agree with eager."""

import pytest
import sympy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import dtensor_fixes  # noqa: F401
from meta_overrides.unbacked import override
from tests.meta_overrides.programs import KERNELS

PROGRAMS = {f"{family}: {name}": program for family, each in KERNELS.items() for name, program in each.items()}


def unbacked_size(env):
    size = env.create_unbacked_symint()
    torch.fx.experimental.symbolic_shapes._constrain_range_for_size(size)
    return size


class Trace:
    """A program's result for any two numbers of rows, and the runtime assertions that it holds under."""

    def __init__(self, program, dtype):
        self.env = ShapeEnv()
        with FakeTensorMode(shape_env=self.env), enable_python_dispatcher():
            rows = [unbacked_size(self.env) for _ in range(2)]
            self.symbols = [size.node.expr for size in rows]
            self.result = program(*(torch.empty(size, 4, dtype=dtype) for size in rows))

    def accepts(self, rows):
        assertions = [each.expr for group in self.env.deferred_runtime_asserts.values() for each in group]
        return all(assertion.subs(zip(self.symbols, rows)) for assertion in assertions)

    def evaluate(self, sizes, rows):
        expressions = [size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size) for size in sizes]
        return [int(expression.subs(zip(self.symbols, rows))) for expression in expressions]


@pytest.mark.parametrize("name", PROGRAMS)
def test_shapes_strides_dtypes_and_errors_are_eagers(name):
    program = PROGRAMS[name]
    trace = Trace(program, torch.float64)
    assert not trace.env.guards

    @settings(max_examples=20)
    @given(st.integers(0, 30), st.sampled_from([0, 0, 0, 1, 2]))
    def check(count, surplus):
        rows = count, count + surplus
        try:
            want = program(*(torch.rand(size, 4, dtype=torch.float64) for size in rows))
        except (RuntimeError, ValueError, IndexError) as error:
            # MKL's refusal of an empty batch comes from the real kernel, in a compiled program too.
            assert "MKL" in str(error) or not trace.accepts(rows), error
            return
        if not trace.accepts(rows):
            assert surplus and count <= 1, "only a count of 1 that would broadcast, or a shortcut for 0, may be lost"
            return
        assert trace.result.dtype == want.dtype
        assert trace.evaluate(trace.result.shape, rows) == list(want.shape)
        strides = trace.evaluate(trace.result.stride(), rows)
        matter = [dim for dim in range(want.ndim) if want.numel() and want.size(dim) > 1]
        assert [strides[dim] for dim in matter] == [want.stride(dim) for dim in matter]

    check()


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda x, y: x.roll((1, 2), 0), "shifts and dimensions must align"),
        (lambda x, y: x.cummax(2), "out of range"),
        (lambda x, y: x.take(y), "Expected a long tensor for index"),
        (lambda x, y: x.take_along_dim(y, 1), "dtype of indices should be Long"),
        (lambda x, y: torch.tensordot(x, torch.empty(3, 2), 1), "contracted dimensions need to match"),
        (lambda x, y: torch.cdist(x, y[:, :3]), "X1 and X2 must have the same number of columns"),
        (lambda x, y: torch.nn.functional.cross_entropy(x, y, torch.empty(3)), "for all 4 classes or no classes"),
        (lambda x, y: torch.nn.functional.cross_entropy(x, y.long()), "Expected floating point type for target"),
        (lambda x, y: torch.fft.fft(x, n=0), "Invalid number of data points"),
    ],
)
def test_a_fault_that_is_certain_is_raised_at_once_with_eagers_message(program, message):
    with pytest.raises((RuntimeError, IndexError), match=message) as eager:
        program(torch.rand(3, 4), torch.rand(3, 4))
    with pytest.raises(eager.type, match=message):
        Trace(program, torch.float32)


def test_an_override_sees_only_unbacked_calls_that_fit_its_signature():
    kernel = override(lambda stock, size: "override")(lambda *args, **kwargs: "stock")
    size = unbacked_size(ShapeEnv())
    assert kernel(size) == kernel([1, size + 1]) == "override"
    assert kernel(3) == kernel(torch.ones(2)) == kernel(size, added_later=True) == "stock"
