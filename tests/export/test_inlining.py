import pytest
from expecttest import assert_expected_inline
from hypothesis import given, settings
from hypothesis import strategies as st

from dtensor_fixes.export.inlining import CannotInline, Function, inlined, with_body_of

TARGET = """\
def target(value, step=1):
    'Its docstring.'
    value += step
    total = value * 2
    return total
"""

WRAPPERS = {
    "a check before": "if x < 0:\n        return None\n    return original(x, step)",
    "an early way out": "if x < 0 or step == 2:\n        return original(x, step)\n    return -x",
    "other arguments": "return original(step, x)",
    "a result that is changed": "result = original(x, step)\n    return result + 1",
    "an argument that the target overwrites": "result = original(x, step)\n    return result - x",
    "a variable that the target overwrites": "total = x\n    result = original(x, step)\n    return result, total",
    "recursion": "if x > 3:\n        return wrapper(x - 3, step)\n    return original(x, step)",
}


def wrapper_with(body):
    return f"def wrapper(x, step=1):\n    {body}\n"


def defined(text, **names):
    exec(text, names)
    return names.get("wrapper") or names["target"]


@pytest.mark.parametrize("kind", WRAPPERS)
@settings(derandomize=True, max_examples=25, deadline=None)
@given(x=st.integers(-5, 9), step=st.integers(0, 3))
def test_the_changed_function_does_what_the_wrapper_does(kind, x, step):
    wrapper = wrapper_with(WRAPPERS[kind])
    changed = defined(inlined(Function(wrapper), "original", Function(TARGET)))
    assert changed(x, step) == defined(wrapper, original=defined(TARGET))(x, step)


def test_the_change_reads_as_if_it_were_written_there():
    wrapper = wrapper_with("# Why.\n    x = abs(x)\n    result = original(x, step)\n    return result + 1")
    assert_expected_inline(
        inlined(Function(wrapper), "original", Function(TARGET)),
        """\
def target(value, step=1):
    'Its docstring.'
    # Why.
    value = abs(value)
    value += step
    total = value * 2
    return total + 1
""",
    )


@pytest.mark.parametrize(
    "body",
    [
        "return original(x, step) + original(x, 2)",
        "with lock:\n        return original(x, step)",
        "return apply(original, x)",
        "return original(x)",
    ],
)
def test_a_wrapper_that_has_no_such_form_is_refused(body):
    with pytest.raises(CannotInline):
        inlined(Function(wrapper_with(body)), "original", Function(TARGET))


def test_a_replacement_keeps_the_docstring_and_the_names_of_parameters():
    replaced = with_body_of(Function(wrapper_with("return x * step")), Function(TARGET))
    assert replaced == "def target(value, step=1):\n    'Its docstring.'\n    return value * step\n"
