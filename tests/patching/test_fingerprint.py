import pytest

from dtensor_fixes.patching.fingerprint import fingerprint
from dtensor_fixes.patching.source import find_function

FUNCTION = """
@register([1, 2])
def f(x, *, y=None):
    if x > 0:
        return f"{x!r:>{y}} of {{y}} " "items"
    return {**y, "a": x}
"""

MODULE = '''
def f(): return "module"

class A:
    """def f(): is only talked about here."""

    def g(self):
        def f(): return "nested"
        return """
not the next statement
"""

    @overload
    def f(self): ...

    @first(
        1,
    )
    # between decorators
    @second
    def f(
        self,
    ):
        return "method"

class AB:
    def h(self): pass
'''


def of(text):
    return fingerprint(find_function(text, "f").node)


def test_the_value_is_the_same_on_every_python():
    assert of(FUNCTION) == "7226c7d075d22def"


@pytest.mark.parametrize(
    "old, new",
    [
        ("    if x", '    """Docs."""\n    # A comment.\n\n    if x'),
        ("(x, *, y=None)", "(\n    x: int,\n    *,\n    y: 'dict | None' = None,\n) -> str"),
        ('"a"', "'a'"),
        ('" "items"', 'items"'),
        ("x > 0", "(x>0)"),
    ],
)
def test_what_does_not_run_does_not_count(old, new):
    assert old in FUNCTION
    assert of(FUNCTION.replace(old, new)) == of(FUNCTION)


@pytest.mark.parametrize(
    "old, new",
    [
        ("x > 0", "x >= 0"),
        ("x > 0", "x > False"),
        ("y=None", "y"),
        ("!r", ""),
        ("[1, 2]", "[1]"),
        ("*, ", ""),
        ("items", ""),
    ],
)
def test_what_runs_counts(old, new):
    assert of(FUNCTION.replace(old, new)) != of(FUNCTION)


@pytest.mark.parametrize(
    "qualname, start, end",
    [("f", "def f():", '"module"'), ("A.f", "@first(", '"method"'), ("A.g", "def g(", 'statement\n"""')],
)
def test_finds_the_definition_with_its_decorators(qualname, start, end):
    found = find_function(MODULE, qualname)
    text = MODULE[found.start : found.end].strip()
    assert text.startswith(start) and text.endswith(end)


@pytest.mark.parametrize("qualname", ["g", "A.h", "B.f"])
def test_finds_nothing_in_the_wrong_scope(qualname):
    assert find_function(MODULE, qualname) is None
