"""Rewrites a fix's reproducer as a test in the style of the library that it is for."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterable
from typing import NamedTuple

from dtensor_fixes.export.definitions import Definition, ExportError, Import, definition_of
from dtensor_fixes.export.formatting import formatted
from dtensor_fixes.export.idioms import HARNESS, Setting, in_torchs_idiom
from dtensor_fixes.export.symbols import definitions_behind, mark, marked, symbols_in, unmarked
from dtensor_fixes.export.syntax import bound_names, parse_statement
from dtensor_fixes.export.upstream_tests import file_for
from dtensor_fixes.patching.record import Fix

_COMMON_UTILS = "torch.testing._internal.common_utils"
_COMMON_DTENSOR = "torch.testing._internal.distributed._tensor.common_dtensor"
_MAIN = 'if __name__ == "__main__":\n'
_MARKS = {
    symbol.binds: mark(symbol)
    for symbol in (
        Import(_COMMON_UTILS, "TestCase"),
        Import(_COMMON_UTILS, "run_tests"),
        Import(_COMMON_DTENSOR, "DTensorTestBase"),
        Import(_COMMON_DTENSOR, "with_comms"),
        Import("torch"),
        Import("torch.testing._internal.distributed.fake_pg", "FakeStore"),
    )
}

_ON_REAL_RANKS = """\
class {name}({DTensorTestBase}):
    @property
    def world_size(self):
        return {gloo}

    @property
    def device_type(self):
        return "cpu"

    @{with_comms}(backend="gloo")
"""
_IN_ONE_PROCESS = "class {name}({TestCase}):\n"
_FAKE_GROUP = """\
{torch}.distributed.init_process_group("fake", store={FakeStore}(), rank={rank}, world_size={fake})
{at_the_end}({torch}.distributed.destroy_process_group)
"""


class RegressionTest(NamedTuple):
    # A module that runs by itself.
    text: str
    # The file of torch's that the same test goes into, and the diff for that. Other libraries get neither.
    path: str = ""
    diff: str = ""


def make_test(fix: Fix, reproducer_module: str, edited_module: str) -> RegressionTest:
    reproducer = definition_of(reproducer_module, "reproduce")
    setting, body = _setting_of(reproducer)._replace(in_method=fix.library == "torch"), _body_of(reproducer)
    if setting.gloo and not setting.in_method:
        raise ExportError(f"{reproducer_module} asks for real ranks, which only a test for torch can have")
    config = ""
    if any(helper.binds == "compiled" for helper in definitions_behind([body])):
        options = definition_of(HARNESS, "DYNAMO_CONFIG").text.partition(" = ")[2].strip()
        config = f"@{_MARKS['torch']}._dynamo.config.patch({options})\n"
    body = _preamble(setting) + in_torchs_idiom(body, setting)
    if not setting.in_method:
        function = f"{config}def test_{fix.name}({'request' if setting.fake else ''}):\n{_indented(body)}"
        code = _helpers_of(body, setting) + function
        return RegressionTest(_finished(f"{_imports_in(code)}\n\n{code}", edited_module.partition(".")[0]))

    # Helpers are local, so that they take no name of the file's. One that may be pickled or shadowed cannot be.
    above, helpers = "", _helpers_of(body, setting)
    is_shadowed = bound_names(ast.parse(body).body).intersection(symbol.binds for symbol in symbols_in(helpers))
    if is_shadowed or re.search("multiprocessing|pickle", _imports_in(helpers + body)):
        above = _helpers_of(body, setting._replace(in_method=False))
    else:
        body = helpers + body
    file = file_for(edited_module, above + body, has_ranks=bool(setting.gloo or setting.fake))
    opening = _ON_REAL_RANKS if setting.gloo else _IN_ONE_PROCESS
    marks = dict(_MARKS)
    if "TestCase" not in file.names.split():
        marks["TestCase"] = _MARKS["torch"] + f"{_COMMON_UTILS}.TestCase".removeprefix("torch")
    above += opening.format(name=f"Test{fix.name.title().replace('_', '')}", gloo=setting.gloo, **marks)
    above += _indented(config)

    present = {
        symbol
        for symbol in _imports_among(above + body)
        if (symbol.alias or symbol.name or symbol.module) in file.names.split()
    }
    local = _imports_in(body, but={*present, *_imports_among(above)})
    method = f"def test_{fix.name}(self):\n" + _indented(f"{local}\n{body}".lstrip())
    added = _finished(f"{_imports_in(above, but=present)}\n\n{above}{_indented(method)}", "torch")
    header = "".join(symbol.statement for symbol in [*present, Import(_COMMON_UTILS, "run_tests")])
    text = _finished(f"{header}{added}\n\n{_MAIN}    run_tests()\n", "torch")
    return RegressionTest(text, file.path, _diff_inserting(added, file.path))


def _diff_inserting(code: str, path: str) -> str:
    """Above the line that ends each of torch's test files. `patch` and `git apply` search for it."""
    lines = [f"+{line}\n" for line in [*code.splitlines(), "", ""]]
    header = f"diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n@@ -2,2 +2,{len(lines) + 2} @@\n"
    return f"{header} \n{''.join(lines)} {_MAIN}"


def _preamble(setting: Setting) -> str:
    """What `isolated` does for a reproducer. Torch's `TestCase` seeds a test that runs in its own process."""
    text = ""
    if setting.fake:
        at_the_end = "self.addCleanup" if setting.in_method else "request.addfinalizer"
        text += _FAKE_GROUP.format(at_the_end=at_the_end, **setting._asdict(), **_MARKS)
    if setting.gloo or not setting.in_method:
        text += f"{_MARKS['torch']}.manual_seed(0)\n"
    return text


def _helpers_of(body: str, setting: Setting) -> str:
    texts: dict[Definition, str] = {}
    pending = [body]
    while pending:
        for symbol in symbols_in(pending.pop()):
            if isinstance(symbol, Definition) and symbol not in texts:
                texts[symbol] = in_torchs_idiom(marked(symbol), setting)
                pending.append(texts[symbol])
    return "".join(f"{texts[helper]}\n" for helper in sorted(texts, key=lambda helper: helper.order))


def _imports_among(code: str) -> list[Import]:
    return [symbol for symbol in symbols_in(code) if isinstance(symbol, Import) and symbol.module != "builtins"]


def _imports_in(code: str, but: Iterable[Import] = ()) -> str:
    return "".join(sorted(symbol.statement for symbol in set(_imports_among(code)).difference(but)))


def _indented(code: str) -> str:
    return textwrap.indent(code, "    ")


def _finished(code: str, package: str) -> str:
    return formatted("", unmarked(code.lstrip(), lambda symbol: symbol.binds), package)


def _setting_of(reproducer: Definition) -> Setting:
    match parse_statement(reproducer.text):
        case ast.FunctionDef(decorator_list=[ast.Call(func=ast.Name(id="isolated"), args=[], keywords=keywords)]):
            group = [keyword for keyword in keywords if keyword.arg in Setting._fields]
            return Setting(**{str(keyword.arg): ast.literal_eval(keyword.value) for keyword in group})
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
