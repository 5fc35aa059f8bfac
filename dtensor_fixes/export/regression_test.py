"""Rewrites a fix's reproducer as a test in the style of the library that it is for."""

from __future__ import annotations

import ast
import textwrap
from typing import Any, NamedTuple

from dtensor_fixes.export.definitions import Definition, ExportError, Import, definition_of
from dtensor_fixes.export.formatting import formatted
from dtensor_fixes.export.symbols import definitions_behind, mark, marked, symbols_in, unmarked
from dtensor_fixes.export.syntax import parse_statement
from dtensor_fixes.patching.record import Fix

_HARNESS = "dtensor_fixes.reproducers.harness"
_COMMON_UTILS = "torch.testing._internal.common_utils"
_COMMON_DTENSOR = "torch.testing._internal.distributed._tensor.common_dtensor"
_USED_IN_TEMPLATES = (
    Import(_COMMON_UTILS, "TestCase"),
    Import(_COMMON_DTENSOR, "DTensorTestBase"),
    Import(_COMMON_DTENSOR, "with_comms"),
    Import("torch.distributed", "", "dist"),
    Import("torch.testing._internal.distributed.fake_pg", "FakeStore"),
    Import("pytest"),
    Import("collections.abc", "Iterator"),
)

_ON_REAL_RANKS = """\
class {class_name}({DTensorTestBase}):
    @property
    def world_size(self) -> int:
        return {gloo}

    @property
    def device_type(self) -> str:
        return "cpu"

    @{with_comms}(backend="gloo")
"""

_ON_A_FAKE_GROUP = """\
class {class_name}({TestCase}):
    def setUp(self) -> None:
        super().setUp()
        {dist}.init_process_group("fake", store={FakeStore}(), rank={rank}, world_size={fake})
        self.addCleanup({dist}.destroy_process_group)

"""

_WITHOUT_A_GROUP = "class {class_name}({TestCase}):\n"

_FIXTURE_OF_A_FAKE_GROUP = """\
@{pytest}.fixture(autouse=True)
def fake_process_group() -> {Iterator}[None]:
    {dist}.init_process_group("fake", store={FakeStore}(), rank={rank}, world_size={fake})
    yield
    {dist}.destroy_process_group()


"""


class RegressionTest(NamedTuple):
    text: str
    # Where it goes in a checkout of torch. Other libraries get no such path.
    path: str | None


def make_test(fix: Fix, reproducer_module: str) -> RegressionTest:
    reproducer = definition_of(reproducer_module, "reproduce")
    group, torch = _group_of(reproducer), mark(Import("torch"))
    body = f"{torch}.manual_seed(0)\n{_body_of(reproducer)}"
    decorator = ""
    if any(helper.binds == "compiled" for helper in definitions_behind([body])):
        decorator = f"@{torch}._dynamo.config.patch({mark(definition_of(_HARNESS, 'DYNAMO_CONFIG'))})\n"

    if fix.library == "torch":
        folder, owner = _folder_and_owner(fix, has_ranks="gloo" in group or "fake" in group)
        code = _opening_of_class(f"Test{fix.name.title().replace('_', '')}", group)
        code += textwrap.indent(decorator + _function(f"test_{fix.name}", "self", body), "    ")
        code += f'\n\nif __name__ == "__main__":\n    {mark(Import(_COMMON_UTILS, "run_tests"))}()\n'
        text = _as_module(f'# Owner(s): ["{owner}"]\n\n', code, "torch")
        return RegressionTest(text, f"{folder}/test_{fix.name}.py")

    if "gloo" in group:
        raise ExportError(f"{reproducer_module} asks for real ranks, which only a test for torch can have")
    code = decorator + _function(f"test_{fix.name}", "", body)
    if "fake" in group:
        code = _filled(_FIXTURE_OF_A_FAKE_GROUP, group) + code
    return RegressionTest(_as_module("", code, fix.targets[0].partition(".")[0]), path=None)


def _folder_and_owner(fix: Fix, has_ranks: bool) -> tuple[str, str]:
    """Only folders in which torch's test runner finds a new file by itself, which it does not in `test/fx`."""
    target = fix.targets[0]
    if target.startswith(("torch.distributed.checkpoint", "torch.distributed._state_dict_utils")):
        return "test/distributed/checkpoint", "oncall: distributed"
    if target.startswith("torch.distributed.fsdp"):
        return "test/distributed/_composable/fsdp", "oncall: distributed"
    if target.startswith("torch.distributed") or has_ranks:
        return "test/distributed/tensor", "oncall: distributed"
    if target.startswith("torch._inductor"):
        return "test/inductor", "module: inductor"
    return "test/dynamo", "module: dynamo"


def _as_module(header: str, code: str, package: str) -> str:
    """`code` below the imports and the helpers that it uses."""
    code = "\n\n".join([*map(marked, definitions_behind([code])), code])
    imports = set()
    for symbol in symbols_in(code):
        if isinstance(symbol, Import) and symbol.module != "builtins":
            imports.add(symbol.statement)
    module = f"{header}{''.join(sorted(imports))}\n\n{unmarked(code, lambda symbol: symbol.binds)}"
    return formatted("", module, package)


def _opening_of_class(class_name: str, group: dict[str, Any]) -> str:
    """The lines above the test method."""
    values = {"class_name": class_name, **group}
    if "gloo" in group:
        return _filled(_ON_REAL_RANKS, values)
    if "fake" in group:
        return _filled(_ON_A_FAKE_GROUP, values)
    return _filled(_WITHOUT_A_GROUP, values)


def _filled(template: str, values: dict[str, Any]) -> str:
    marks = {symbol.binds: mark(symbol) for symbol in _USED_IN_TEMPLATES}
    return template.format_map({"rank": 0, **marks, **values})


def _function(name: str, parameters: str, body: str) -> str:
    return f"def {name}({parameters}) -> None:\n{textwrap.indent(body, '    ')}"


def _group_of(reproducer: Definition) -> dict[str, Any]:
    """The arguments of the reproducer's `@isolated(...)`."""
    match parse_statement(reproducer.text):
        case ast.FunctionDef(decorator_list=[ast.Call(func=ast.Name(id="isolated"), args=[], keywords=keywords)]):
            return {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
    raise ExportError(f"{reproducer.module}: `reproduce` needs one decorator, `@isolated(...)`, with keyword arguments")


def _body_of(reproducer: Definition) -> str:
    """Less the opening checks for releases that lack the feature: a kit is made only where the fault is."""
    text = marked(reproducer)
    function = parse_statement(text)
    start = function.lineno
    for statement in function.body:
        match statement:
            case ast.If(body=[ast.Raise(exc=ast.Call(func=ast.Name(id=name)))], orelse=[]) if "NotApplicable" in name:
                start = statement.end_lineno or start
            case _:
                break
    return textwrap.dedent("".join(text.splitlines(keepends=True)[start:])).lstrip("\n")
