"""Rewrites a fix's reproducer as a test in the style of the library that it is for."""

from __future__ import annotations

import ast
import textwrap

from dtensor_fixes.export.definitions import Definition, ExportError, Import, definitions_behind, gather
from dtensor_fixes.export.writing import format_module
from dtensor_fixes.patching.record import Fix

_HARNESS = "dtensor_fixes.reproducers.harness"
_COMMON_UTILS = "torch.testing._internal.common_utils"
_COMMON_DTENSOR = "torch.testing._internal.distributed._tensor.common_dtensor"
_FAKE_GROUP = "torch.testing._internal.distributed.fake_pg"

_ON_REAL_RANKS = """\
class {class_name}(DTensorTestBase):
    @property
    def world_size(self) -> int:
        return {gloo}

    @property
    def device_type(self) -> str:
        return "cpu"

    @with_comms(backend="gloo")
"""

_ON_A_FAKE_GROUP = """\
class {class_name}(TestCase):
    def setUp(self) -> None:
        super().setUp()
        dist.init_process_group("fake", store=FakeStore(), rank={rank}, world_size={fake})
        self.addCleanup(dist.destroy_process_group)

"""

_WITHOUT_A_GROUP = "class {class_name}(TestCase):\n"


def make_test(fix: Fix, reproducer_module: str) -> str:
    [reproducer] = definitions_behind(reproducer_module, ["reproduce"])
    group, body = _group_of(reproducer), "torch.manual_seed(0)\n" + _body_of(reproducer)
    roots, decorator = [], ""
    if any(each.name == "compiled" for each in gather([reproducer])):
        roots = definitions_behind(_HARNESS, ["DYNAMO_CONFIG"])
        decorator = "@torch._dynamo.config.patch(DYNAMO_CONFIG)\n"

    if fix.library == "torch":
        opening, imports = _opening_of_class(f"Test{fix.name.title().replace('_', '')}", group)
        text = opening + textwrap.indent(decorator + _function(f"test_{fix.name}", "self", body), "    ")
        imports.append(Import(_COMMON_UTILS, "run_tests"))
        owner = "oncall: distributed" if fix.targets[0].startswith("torch.distributed") else "oncall: pt2"
        header, footer = f'# Owner(s): ["{owner}"]\n', '\n\nif __name__ == "__main__":\n    run_tests()\n'
    elif group:
        raise ExportError(f"{reproducer_module} asks for a process group, which only a test for torch can have")
    else:
        text, imports, header, footer = decorator + _function(f"test_{fix.name}", "", body), [], "", ""

    roots.append(reproducer._replace(text=text))
    module = format_module(f"Regression test: {fix.symptom}", roots, lambda _: False, [Import("torch"), *imports])
    return header + module + footer


def _opening_of_class(class_name: str, group: dict[str, int]) -> tuple[str, list[Import]]:
    """The lines above the test method, and the imports for them."""
    template, imports = _WITHOUT_A_GROUP, [Import(_COMMON_UTILS, "TestCase")]
    if "gloo" in group:
        template = _ON_REAL_RANKS
        imports = [Import(_COMMON_DTENSOR, "DTensorTestBase"), Import(_COMMON_DTENSOR, "with_comms")]
    elif "fake" in group:
        template = _ON_A_FAKE_GROUP
        imports += [Import("torch.distributed", "", "dist"), Import(_FAKE_GROUP, "FakeStore")]
    return template.format_map({"class_name": class_name, "rank": 0, **group}), imports


def _function(name: str, parameters: str, body: str) -> str:
    return f"def {name}({parameters}) -> None:\n{textwrap.indent(body, '    ')}"


def _group_of(reproducer: Definition) -> dict[str, int]:
    """The arguments of the reproducer's `@isolated(...)`."""
    match reproducer.node:
        case ast.FunctionDef(decorator_list=[ast.Call(func=ast.Name(id="isolated"), args=[], keywords=keywords)]):
            return {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
    raise ExportError(f"{reproducer.module}: `reproduce` needs one decorator, `@isolated(...)`, with keyword arguments")


def _body_of(reproducer: Definition) -> str:
    """Less the opening checks for releases that lack the feature: a kit is made only where the fault is."""
    function = reproducer.node
    assert isinstance(function, ast.FunctionDef)
    start = function.lineno
    for statement in function.body:
        match statement:
            case ast.If(body=[ast.Raise(exc=ast.Call(func=ast.Name(id="NotApplicable")))], orelse=[]):
                start = statement.end_lineno or start
            case _:
                break
    return textwrap.dedent("".join(reproducer.text.splitlines(keepends=True)[start:])).lstrip("\n")
