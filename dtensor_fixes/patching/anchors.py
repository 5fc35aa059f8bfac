"""How a record points at one place in a function. An anchor describes the place, and does not quote it.

`using` lists names that the statement must mention: variables, attributes and keywords. `without` lists those that it
must not. Of an `if` or a loop, only the header counts. `inside` is another anchor, or `TOP_LEVEL`.

    for dim in dims:                      loop_over("dims")
        if spec.is_partial():             branch_on("is_partial")
            spec = reduce(spec, dim)      assignment_to("spec", using="reduce")
    return wrap(spec, keepdim=False)      return_of(inside=TOP_LEVEL), or argument_of(call_of("wrap"), "keepdim")
"""

from typing import Any, NamedTuple


class Anchor(NamedTuple):
    kind: str
    name: str | int = ""
    using: str = ""
    without: str = ""
    inside: Any = None  # an Anchor

    def __str__(self) -> str:
        details = [f"{word} {value}" for word, value in zip(self._fields[2:], self[2:]) if value]
        return " ".join(filter(None, [self.kind, str(self.name), *details]))


# For `before=START` and `after=END`.
START, END = Anchor("first statement"), Anchor("last statement")
TOP_LEVEL = Anchor("the function's own block")


# Statements


def assignment_to(target: str, using: str = "", without: str = "", inside: Anchor | None = None) -> Anchor:
    """`target` may be one of several, and is spelt as in the source: "size", "self.size" or "sizes[dim]"."""
    return Anchor("assignment to", target, using, without, inside)


def statement_calling(function: str, using: str = "", without: str = "", inside: Anchor | None = None) -> Anchor:
    """`function` is the last part of the name: "append" for `specs.append(spec)`."""
    return Anchor("statement calling", function, using, without, inside)


def return_of(using: str = "", without: str = "", inside: Anchor | None = None) -> Anchor:
    return Anchor("return", "", using, without, inside)


def raise_of(using: str = "", without: str = "", inside: Anchor | None = None) -> Anchor:
    """An `assert` counts too, since torch has been turning one into the other."""
    return Anchor("raise", "", using, without, inside)


def branch_on(using: str, without: str = "", inside: Anchor | None = None) -> Anchor:
    """An `if` with all of its branches. Of an `elif`, only the condition and what is inside can be edited."""
    return Anchor("branch", "", using, without, inside)


def loop_over(using: str, without: str = "", inside: Anchor | None = None) -> Anchor:
    return Anchor("loop", "", using, without, inside)


def try_catching(error: str) -> Anchor:
    return Anchor("try catching", error)


# Expressions


def value_of(statement: Anchor) -> Anchor:
    """What is assigned or returned, the condition of a branch, or what a loop goes over."""
    return Anchor("value", inside=statement)


def call_of(function: str, using: str = "", without: str = "", inside: Anchor | None = None) -> Anchor:
    return Anchor("call of", function, using, without, inside)


def argument_of(call: Anchor, position_or_keyword: int | str) -> Anchor:
    return Anchor("argument", position_or_keyword, inside=call)
