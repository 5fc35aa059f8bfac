"""Rewrites a fix's reproducer as a test in the style of the library that it is for."""

from __future__ import annotations

import ast
import textwrap
from typing import Any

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


def make_test(fix: Fix, reproducer_module: str) -> str:
    reproducer = definition_of(reproducer_module, "reproduce")
    group, torch = _group_of(reproducer), mark(Import("torch"))
    body, decorator = f"{torch}.manual_seed(0)\n{_body_of(reproducer)}", ""
    if any(each.binds == "compiled" for each in definitions_behind([body])):
        decorator = f"@{torch}._dynamo.config.patch({mark(definition_of(_HARNESS, 'DYNAMO_CONFIG'))})\n"

    if fix.library == "torch":
        text = _opening_of_class(f"Test{fix.name.title().replace('_', '')}", group)
        text += textwrap.indent(decorator + _function(f"test_{fix.name}", "self", body), "    ")
        text += f'\n\nif __name__ == "__main__":\n    {mark(Import(_COMMON_UTILS, "run_tests"))}()\n'
        owner = "oncall: distributed" if fix.targets[0].startswith("torch.distributed") else "oncall: pt2"
        header = f'# Owner(s): ["{owner}"]\n\n'
    elif "gloo" in group:
        raise ExportError(f"{reproducer_module} asks for real ranks, which only a test for torch can have")
    else:
        fixture = _filled(_FIXTURE_OF_A_FAKE_GROUP, group) if "fake" in group else ""
        text, header = fixture + decorator + _function(f"test_{fix.name}", "", body), ""

    code = "\n\n".join([*map(marked, definitions_behind([text])), text])
    imports = sorted(
        {each.statement for each in symbols_in(code) if isinstance(each, Import) and each.module != "builtins"}
    )
    module = f"{header}{''.join(imports)}\n\n{unmarked(code, lambda symbol: symbol.binds)}"
    return formatted("", module, fix.targets[0].partition(".")[0])


def _opening_of_class(class_name: str, group: dict[str, Any]) -> str:
    """The lines above the test method."""
    template = _ON_REAL_RANKS if "gloo" in group else _ON_A_FAKE_GROUP if "fake" in group else _WITHOUT_A_GROUP
    return _filled(template, {"class_name": class_name, **group})


def _filled(template: str, values: dict[str, Any]) -> str:
    marks = {each.binds: mark(each) for each in _USED_IN_TEMPLATES}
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
