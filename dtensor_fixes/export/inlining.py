"""Moves the code of a wrapper, or of a replacement, into the function that it is for.

    def checked(x):                       def target(value):
        if x < 0:                             '''Its docstring.'''
            raise ValueError                  if value < 0:
        result = target(x)           ->           raise ValueError
        return result + 1                     ...  # its own code, up to `return total`
                                              return total + 1

A wrapper that calls its target more than once, or inside a block, has no such form. It stays a decorator.
"""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterator
from typing import Any

from dtensor_fixes.export.definitions import ExportError
from dtensor_fixes.export.symbols import OFTEN_SHADOWED, mark
from dtensor_fixes.export.syntax import (
    bound_names,
    code_of,
    free_names,
    in_same_scope,
    lines_before,
    negation,
    parameters_of,
    parse_statement,
    renamed,
    replaced,
    source_of,
)


class CannotInline(ExportError):
    """The result would not do what the wrapper does."""


class Function:
    """The text of a `def`, with its syntax tree."""

    def __init__(self, text: str) -> None:
        self.text, self.lines = text, text.splitlines(keepends=True)
        self.node: ast.FunctionDef = parse_statement(text)
        self.code = code_of(self.node)
        self.positional = [argument.arg for argument in self.node.args.posonlyargs + self.node.args.args]

    @property
    def head(self) -> str:
        """The decorators, the signature and the docstring."""
        return "".join(self.lines[: self._code_starts_at()])

    @property
    def indent(self) -> str:
        return " " * self.node.body[0].col_offset

    def text_of(self, statements: list[ast.stmt]) -> str:
        """A run of statements with their comments, not indented."""
        if not statements:
            return ""
        start = lines_before(statements[0], self.lines)
        return textwrap.dedent("".join(self.lines[start : statements[-1].end_lineno]))

    def with_names(self, names: dict[str, str], statements: list[ast.stmt] | None = None) -> Function:
        return Function(renamed(self.text, self.code if statements is None else statements, names))

    def _code_starts_at(self) -> int:
        has_docstring = len(self.code) < len(self.node.body)
        return self.node.body[0].end_lineno or 0 if has_docstring else lines_before(self.code[0], self.lines)


def with_body_of(replacement: Function, target: Function) -> str:
    """`target` with other code. It keeps its docstring, and its signature if the replacement's is alike."""
    body = target.head
    if _defaults_of(replacement) == _defaults_of(target) and _same_parameters(replacement, target):
        replacement = _with_parameters_of(target, replacement)
    else:
        body = _with_signature_of(replacement, target)
    return body + textwrap.indent(replacement.text_of(replacement.code), target.indent)


def inlined(wrapper: Function, original: str, target: Function) -> str:
    """`target` with the code of `wrapper`, in which it is called by the name `original`."""
    wrapper = _with_variadics_spelt_out(_with_parameters_of(target, wrapper), target)
    if any(name.id == wrapper.node.name for name in free_names(wrapper.code)):
        if target.node.col_offset:
            raise CannotInline("a method cannot call itself by name")
        wrapper = wrapper.with_names({wrapper.node.name: target.node.name})
    _refuse_shadowing(wrapper, target)
    users = [statement for statement in wrapper.code if _calls_in(statement, original)]
    if len(users) == 1 and not isinstance(users[0], ast.If) and _tail_call(users[0], wrapper, original) is None:
        opening, text = _around(wrapper, users[0], original, target)
    else:
        opening, text = _falling_through(wrapper, wrapper.code, original, target), target.text
    result = target.head + textwrap.indent(opening, target.indent) + text.removeprefix(target.head)
    left_over = {original, *_variadic_names(wrapper)} - set(parameters_of(target.node))
    if left_over & {name.id for name in free_names([parse_statement(result)])}:
        raise CannotInline("the wrapper uses its target, or its variadic arguments, in another way")
    return result


def _falling_through(wrapper: Function, statements: list[ast.stmt], original: str, target: Function) -> str:
    """`statements`, but where they would return what the target returns, they go on to its code."""
    for position, statement in enumerate(statements):
        if not _calls_in(statement, original):
            continue
        before, rest = wrapper.text_of(statements[:position]), statements[position + 1 :]
        comments = "".join(wrapper.lines[lines_before(statement, wrapper.lines) : statement.lineno - 1])
        before += textwrap.dedent(comments)
        if call := _tail_call(statement, wrapper, original):
            return before + _assignment(wrapper, call, target)
        match statement:
            case ast.If(test=test, body=[ast.Return(value=ast.Call() as call)], orelse=[]) if (
                rest and call in _calls_in(statement, original) and not _assignment(wrapper, call, target)
            ):
                block = _falling_through(wrapper, rest, original, target)
                return f"{before}if {negation(test)}:\n{textwrap.indent(block, '    ')}"
        raise CannotInline("the target is called inside a block")
    return wrapper.text_of(statements) + ("" if isinstance(statements[-1], ast.Return | ast.Raise) else "return\n")


def _around(wrapper: Function, user: ast.stmt, original: str, target: Function) -> tuple[str, str]:
    """The code to go in front of the target's, and the target with what the wrapper does afterwards."""
    [call, *other_calls] = _calls_in(user, original)
    if other_calls or not isinstance(user, ast.Assign | ast.Expr | ast.Return):
        raise CannotInline("the target is called inside a block")
    position, assignment = wrapper.code.index(user), _assignment(wrapper, call, target)
    overwritten = bound_names([*target.code, *ast.parse(assignment).body])
    earlier = {*parameters_of(wrapper.node), *bound_names(wrapper.code[:position])}
    afterwards = set(free_names(wrapper.code[position:])) - set(free_names([call]))
    kept = {name: f"given_{name}" for name in sorted({each.id for each in afterwards} & overwritten & earlier)}
    opening = wrapper.text_of(wrapper.code[:position]) + "".join(f"{new} = {old}\n" for old, new in kept.items())

    names = {name: kept[name.id] for name in afterwards if name.id in kept}
    returns = [node for node in in_same_scope(target.code) if isinstance(node, ast.Return)]
    match user, returns:
        case ast.Assign(targets=[assigned], value=value), [ast.Return(value=returned)] if value is call:
            used = {name.id for name in afterwards}
            for ours, theirs in _paired_names(assigned, returned):
                if theirs not in used:
                    names.update({name: theirs for name in afterwards if name.id == ours})
    wrapper = Function(replaced(wrapper.text, names))
    return opening + assignment, _with_ending(wrapper, wrapper.code[position:], original, target, returns)


def _paired_names(assigned: ast.expr, value: ast.expr | None) -> Iterator[tuple[str, str]]:
    match assigned, value:
        case ast.Name(id=ours), ast.Name(id=theirs):
            yield ours, theirs
        case ast.Tuple(elts=targets), ast.Tuple(elts=values) if len(targets) == len(values):
            for pair in zip(targets, values):
                yield from _paired_names(*pair)


def _with_ending(
    wrapper: Function, ending: list[ast.stmt], original: str, target: Function, returns: list[ast.Return]
) -> str:
    user, rest = ending[0], wrapper.text_of(ending[1:])
    [call] = _calls_in(user, original)
    exits = list(_last_statements(target.code))
    if not returns and isinstance(user, ast.Expr) and user.value is call:
        return target.text + textwrap.indent(rest, target.indent)
    if not set(returns) <= set(exits) or not all(isinstance(each, ast.Return | ast.Raise) for each in exits):
        raise CannotInline("the target returns early")

    def in_place_of(statement: ast.Return) -> str:
        value = source_of(target.text, statement.value) if statement.value else "None"
        is_whole = getattr(user, "value", None) is call
        if not isinstance(statement.value, ast.Name | ast.Call | ast.Attribute) and ("\n" in value or not is_whole):
            value = f"({value})"
        line = Function(replaced(wrapper.text, {call: value}))
        return source_of(line.text, line.code[wrapper.code.index(user)])

    lines = {statement: in_place_of(statement) for statement in returns}
    last = target.code[-1]
    if isinstance(last, ast.Return) and len(set(lines[last].split(" = "))) == 1 and isinstance(user, ast.Assign):
        return "".join(target.lines[: last.lineno - 1]) + textwrap.indent(rest, target.indent)  # `total = total`
    return replaced(target.text, lines) + textwrap.indent(rest, target.indent)


def _last_statements(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    if isinstance(block[-1], ast.If) and block[-1].orelse:
        yield from _last_statements(block[-1].body)
        yield from _last_statements(block[-1].orelse)
    else:
        yield block[-1]


def _calls_in(statement: ast.stmt, name: str) -> list[ast.Call]:
    calls = [node for node in ast.walk(statement) if isinstance(node, ast.Call)]
    return [call for call in calls if isinstance(call.func, ast.Name) and call.func.id == name]


def _tail_call(statement: ast.stmt, wrapper: Function, original: str) -> ast.Call | None:
    if statement is wrapper.code[-1] and isinstance(statement, ast.Return | ast.Expr):
        return next((call for call in _calls_in(statement, original) if call is statement.value), None)
    return None


def _assignment(wrapper: Function, call: ast.Call, target: Function) -> str:
    """What gives the target's parameters the values that `call` passes, where those differ."""
    named = [argument for argument in call.args if not isinstance(argument, ast.Starred)]
    values: dict[str, Any] = {
        **dict(zip(target.positional, named)),
        **{each.arg or "": each.value for each in call.keywords},
    }
    values.pop("", None)
    if (
        any(name not in values for name in parameters_of(wrapper.node) if name in target.positional)
        and named == call.args
    ):
        raise CannotInline("the wrapper leaves an argument out")
    changed = {name: value for name, value in values.items() if ast.unparse(value) != name}
    sources = [source_of(wrapper.text, value) for value in changed.values()]
    return f"{', '.join(changed)} = {', '.join(sources)}\n" if changed else ""


def _with_parameters_of(target: Function, function: Function) -> Function:
    if len(function.positional) > len(target.positional):
        raise CannotInline("the target takes variadic arguments where the wrapper names them")
    names = {ours: theirs for ours, theirs in zip(function.positional, target.positional) if ours != theirs}
    local = bound_names(function.code) - set(parameters_of(function.node))
    if local & set(parameters_of(target.node)):
        raise CannotInline("a variable has the name of one of the target's parameters")
    function = function.with_names(names)
    arguments = [each for each in function.node.args.posonlyargs + function.node.args.args if each.arg in names]
    return Function(replaced(function.text, {argument: names[argument.arg] for argument in arguments}))


def _with_variadics_spelt_out(wrapper: Function, target: Function) -> Function:
    """Where the wrapper calls itself with its `*args, **kwargs`, it passes the target's further parameters."""
    further = [name for name in parameters_of(target.node) if name not in wrapper.positional]
    spelt_out = {}
    for call in _calls_in(wrapper.node, wrapper.node.name):
        if ast.unparse(call).endswith("*args, **kwargs)") and not _variadic_names(target):
            named = [source_of(wrapper.text, argument) for argument in call.args[:-1]]
            spelt_out[call] = f"{wrapper.node.name}({', '.join([*named, *(f'{name}={name}' for name in further)])})"
    return Function(replaced(wrapper.text, spelt_out))


def _refuse_shadowing(wrapper: Function, target: Function) -> None:
    """A variable of one must not hide a global or a builtin that the other uses."""
    for one, other in ((wrapper, target), (target, wrapper)):
        body = ast.FunctionDef(name="", args=other.node.args, body=other.code, decorator_list=[], returns=None)
        used = {name.id for name in free_names([body])} - {name.id for name in free_names([other.node.args])}
        used |= {name for name, builtin in OFTEN_SHADOWED.items() if mark(builtin) in used}
        if bound_names(one.code) & used:
            raise CannotInline("a variable would hide a global")


def _variadic_names(function: Function) -> list[str]:
    return [argument.arg for argument in (function.node.args.vararg, function.node.args.kwarg) if argument]


def _defaults_of(function: Function) -> list[str | None]:
    arguments = function.node.args
    return [ast.unparse(default) if default else None for default in (*arguments.defaults, *arguments.kw_defaults)]


def _same_parameters(one: Function, other: Function) -> bool:
    ours, theirs = (parameters_of(each.node)[len(each.positional) :] for each in (one, other))
    return len(one.positional) == len(other.positional) and ours == theirs


def _with_signature_of(replacement: Function, target: Function) -> str:
    """The target's head, with the replacement's parameters."""
    arguments = replacement.node.args
    if arguments.args and arguments.args[0].arg == "self":
        arguments.args[0].annotation = None
    returns = f" -> {ast.unparse(replacement.node.returns)}" if replacement.node.returns else ""
    signature = f"{' ' * target.node.col_offset}def {target.node.name}({ast.unparse(arguments)}){returns}:\n"
    decorators = target.lines[: target.node.lineno - 1]
    if arguments.args and arguments.args[0].arg == "self":  # As at run time, it is no longer a static method.
        decorators = [line for line in decorators if line.strip() != "@staticmethod"]
    docstring = target.head.splitlines(keepends=True)[lines_before(target.node.body[0], target.lines) :]
    return "".join([*decorators, signature, *docstring])
