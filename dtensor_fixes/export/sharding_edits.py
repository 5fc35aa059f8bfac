"""The edits for patches of how DTensor shards an op. They read torch's tables, so the fixes must be off."""

from __future__ import annotations

import ast
import collections
import dataclasses
import importlib
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._op_schema import RuntimeSchemaInfo
from torch.utils._pytree import tree_leaves

from dtensor_fixes.export.definitions import Definition, ExportError, Import, definition_of
from dtensor_fixes.export.edits import Hunk, appending, deleting, function_at, locate, replacing
from dtensor_fixes.export.registering import helper, listed, registering, source_of_function, spelt
from dtensor_fixes.export.symbols import mark, marked
from dtensor_fixes.export.syntax import parse_statement, source_of
from dtensor_fixes.export.upstream import UpstreamModule, upstream
from dtensor_fixes.patching.ops import resolve_ops
from dtensor_fixes.patching.places import code_of
from dtensor_fixes.patching.record import Entry, Fix, Target, module_of
from dtensor_fixes.sharding.cache_keys import cache_key_entries
from dtensor_fixes.sharding.kinds import MISSING_STRATEGIES, Step
from dtensor_fixes.sharding.stages import Stage
from dtensor_fixes.sharding.strategies import has_strategy, schema_info_for

_OPS = "torch.distributed.tensor._ops"
_DISPATCHER = DTensor._op_dispatcher
_PROPAGATOR = _DISPATCHER.sharding_propagator
_SINGLE_DIM = getattr(_PROPAGATOR, "op_single_dim_strategy_funcs", {})
# In the order in which torch searches them.
_STRATEGY_TABLES = _SINGLE_DIM, _PROPAGATOR.op_strategy_funcs, _PROPAGATOR.op_to_rules
# Where the strategy of an op belongs that has none yet.
_FILES_BY_NAME = {
    "conv|pool|pad": "_conv_ops",
    "embedding": "_embedding_ops",
    "attention|mm$|mv$": "_matrix_ops",
    "loss|entropy|norm|cum|median|kthvalue|mode$": "_math_ops",
    "elu|sigmoid|hard|shrink": "_pointwise_ops",
}


def step_edits(fix: Fix, patch: Step, code: Definition) -> Iterator[Hunk]:
    ops, except_ops = ([name for name in names if resolve_ops([name])] for names in (patch.ops, patch.except_ops))
    if patch.ops and not ops:
        return
    arguments = [f'"{fix.id}"', f"{mark(definition_of(Stage.__module__, 'Stage'))}.{patch.stage.name}"]
    arguments += [f"ops={listed(ops)}"] if ops else []
    arguments += [f"except_ops={listed(except_ops)}"] if except_ops else []
    arguments += [f'concerns="{patch.concerns}"'] if patch.concerns else []
    module = _file_of_kin(resolve_ops(ops)) if ops else upstream(module_of(patch.target))
    yield registering(module, code, [f"{helper('register_step')}({', '.join(arguments)})"], wraps=True)


def strategy_edits(patch: Entry, code: Definition) -> Iterator[Hunk]:
    ops = [op for op in resolve_ops(patch.ops) if not any(argument.is_out for argument in op._schema.arguments)]
    ops = [op for op in ops if not (patch.table is MISSING_STRATEGIES and has_strategy(op))]
    if not ops:
        return
    module = _file_of_kin(ops)
    by_info = collections.defaultdict(list)
    for op in ops:
        by_info[_written_out(schema_info_for(op))].append(op)
    defined_in = importlib.import_module(f"{_OPS}._tensor_ops").register_op_strategy.__module__
    register = mark(Import(defined_in, "register_op_strategy"))
    decorators = [f"{register}({listed(group)}, schema_info={info})" for info, group in by_info.items()]
    expand = "unless_derived" if patch.table is MISSING_STRATEGIES else "over_whole_mesh"
    yield from _removing_strategies(ops, module)
    yield registering(module, code, [*decorators, helper(expand)], f"{code.binds}_strategy")


def _removing_strategies(ops: list[torch._ops.OpOverload], module: UpstreamModule) -> Iterator[Hunk]:
    for table in _STRATEGY_TABLES:
        for target in dict.fromkeys(source_of_function(table[op]) for op in ops if op in table):
            served = [op for op, function in table.items() if source_of_function(function) == target]
            if target and set(served) <= set(ops):
                yield deleting(target)
            elif table is _SINGLE_DIM:
                lines = [
                    f"del {_propagator()}.op_single_dim_strategy_funcs[{spelt(op)}]\n" for op in ops if op in served
                ]
                yield appending(module, "".join(lines))


def filter_edits(patch: Entry, code: Definition) -> Iterator[Hunk]:
    ops = [op for op in resolve_ops(patch.ops) if op in _SINGLE_DIM]
    for target in dict.fromkeys(filter(None, (source_of_function(_SINGLE_DIM[op]) for op in ops))):
        module, function = function_at(target)
        registration = function.decorator_list[0]
        assert isinstance(registration, ast.Call)
        if any(keyword.arg == "full_mesh_strategy_filter" for keyword in registration.keywords):
            raise ExportError(f"{target} has a filter already")
        # Only the closing parenthesis is rewritten, since another fix may change an argument.
        _, last_argument_ends = module.exact_span_of((registration.keywords or registration.args)[-1])
        span = last_argument_ends, module.exact_span_of(registration)[1]
        yield Hunk(module, span, lambda _: f", full_mesh_strategy_filter={mark(code)},)")


def cache_key_edits(patch: Entry, rekey: Callable[..., RuntimeSchemaInfo]) -> Iterator[Hunk]:
    """Ops that are registered together share a key, which holds what any of them needs."""
    wanted = {op: info for _, op, info in cache_key_entries(rekey, patch.ops)}
    by_strategy = collections.defaultdict(list)
    for op in sorted(wanted, key=str):
        function = getattr(_strategy_of(op), "func", _strategy_of(op))
        # Torch derives some variants of an op from it, and those follow.
        if function.__module__ != f"{_OPS}.autogen":
            # A strategy that is made for each op is registered by the function that makes it.
            outermost = inspect.unwrap(function).__qualname__.partition(".")[0]
            by_strategy[f"{function.__module__}:{outermost}"].append(op)
    for target, ops in by_strategy.items():
        keywords = dict.fromkeys(name for op in ops for name in wanted[op].static_kwargkey or ())
        first = min(wanted[op].static_argnum for op in ops)
        info = dataclasses.replace(wanted[ops[0]], static_argnum=first, static_kwargkey=list(keywords))
        if hunks := list(_registering_with(info, target, ops)):
            yield from hunks
        else:
            lines = [f"{_propagator()}.op_to_schema_info[{spelt(op)}] = {_written_out(wanted[op])}\n" for op in ops]
            yield appending(_file_of_kin(ops), "".join(lines))


def _registering_with(info: RuntimeSchemaInfo, target: Target, ops: list[torch._ops.OpOverload]) -> Iterator[Hunk]:
    """Changes where `target` is registered for `ops`, or registers them itself, if that is spelt out."""
    (module, function), text = function_at(target), _written_out(info)
    for node in ast.walk(ast.Module(function.body, [])):
        # No argument by position can be added to a key that has them all.
        if isinstance(node, ast.keyword) and node.arg == "static_kwargkey" and info.static_argnum == 0:
            yield Hunk(module, module.exact_span_of(node.value), lambda _: repr(info.static_kwargkey))
    for call in function.decorator_list:
        if not isinstance(call, ast.Call) or not call.args:
            continue
        registered = tree_leaves(eval(ast.unparse(call.args[0]), module.namespace))
        if ops[0] not in registered:
            continue
        old = next((keyword.value for keyword in call.keywords if keyword.arg == "schema_info"), None)
        _, ops_end = module.exact_span_of(call.args[0])
        if old := next(iter(call.args[1:]), old):
            yield Hunk(module, module.exact_span_of(old), lambda _: text)
        elif set(registered) == set(ops):
            yield Hunk(module, (ops_end, ops_end), lambda _: f", schema_info={text}")
        elif isinstance(call.args[0], ast.List) and len(call.args[0].elts) == len(registered):
            # The others keep their key, so these get a registration of their own.
            start = module.span_of(call)[0]
            rest = module.text[ops_end : module.span_of(call)[1]]
            own = f"@{ast.unparse(call.func)}({listed(ops)}, schema_info={text}{rest}"
            yield Hunk(module, (start, start), lambda _: own)  # noqa: B023
            for op in ops:
                yield Hunk(module, module.span_of(call.args[0].elts[registered.index(op)]), lambda _: "")


def handler_edits(patch: Entry, code: Definition) -> Iterator[Hunk]:
    ops, handlers = resolve_ops(patch.ops), _DISPATCHER._custom_op_handlers
    former = handlers.get(ops[0])
    target = source_of_function(former)
    if target and {op for op, handler in handlers.items() if handler is former} == set(ops):
        yield replacing(target, code)
        return

    def rewrite(text: str) -> str:
        table = re.search(r"^( +)self\._custom_op_handlers = \{\n(.*?)^\1\}", text, flags=re.M | re.S)
        if table is None:
            raise ExportError(f"{patch.target} does not list its handlers")
        rows = [row for row in table[2].splitlines(keepends=True) if row.split(":")[0].strip() not in map(str, ops)]
        rows += [f"{table[1]}    {spelt(op)}: {mark(code)},\n" for op in ops]
        return text[: table.start(2)] + "".join(rows) + text[table.end(2) :]

    yield Hunk(*locate(patch.target), rewrite)
    # Other ops keep their strategies, by which they are planned as steps of a decomposition.
    if all(argument.is_out for op in ops for argument in op._schema.arguments[-1:]):
        yield from _removing_strategies(ops, _file_of_kin(ops))


def attribute_edits(patch: Entry, code: Definition) -> Iterator[Hunk]:
    module, (start, _) = locate(patch.target)
    match code_of(parse_statement(marked(code))):
        case [ast.Return(value=ast.Tuple(elts=[ast.Constant(value=str(name)), value]))]:
            line = f"    {name} = {source_of(marked(code), value)}\n\n"
            yield Hunk(module, (start, start), lambda before: before + line)
        case _:
            raise ExportError(f"{code.binds} must be one statement, which returns a name and a value")


def _strategy_of(op: torch._ops.OpOverload) -> Any:
    return next((table[op] for table in _STRATEGY_TABLES if op in table), None)


def _file_of_kin(ops: Sequence[torch._ops.OpOverload]) -> UpstreamModule:
    return upstream(collections.Counter(map(_file_of_op, ops)).most_common(1)[0][0])


def _file_of_op(op: torch._ops.OpOverload) -> str:
    function = _strategy_of(op)
    module = getattr(getattr(function, "func", function), "__module__", "")
    if module.startswith(_OPS) and module.endswith("_ops"):
        return module
    by_name = (file for pattern, file in _FILES_BY_NAME.items() if re.search(pattern, op._opname))
    return f"{_OPS}.{'_pointwise_ops' if torch.Tag.pointwise in op.tags else next(by_name, '_tensor_ops')}"


def _propagator() -> str:
    return f"{mark(Import('torch.distributed.tensor._api', 'DTensor'))}._op_dispatcher.sharding_propagator"


def _written_out(info: RuntimeSchemaInfo) -> str:
    arguments = [str(info.static_argnum)]
    arguments += [f"static_kwargkey={info.static_kwargkey!r}".replace("'", '"')] if info.static_kwargkey else []
    arguments += ["needs_pytree=True"] if info.needs_pytree else []
    return f"{mark(Import(RuntimeSchemaInfo.__module__, 'RuntimeSchemaInfo'))}({', '.join(arguments)})"
