"""Spells out, as functions, what the mechanism does at run time for patches that are keyed by operator."""

from __future__ import annotations

import json
import textwrap

from dtensor_fixes.export.definitions import Definition, definitions_behind
from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.record import Extend, Fix, Register

_AFTER_ALL_LINES = 10**6


def code_of(catalog: Catalog, fix: Fix, reference: str) -> Definition:
    module, name = catalog.locate(fix, reference)
    [code] = definitions_behind(module, [name])
    return code


def hook_decorator(catalog: Catalog, extensions: list[tuple[Fix, Extend]]) -> list[Definition]:
    """A decorator that applies the hook with these extensions, followed by the functions that it names."""
    hook = code_of(catalog, extensions[0][0], extensions[0][1].hook)
    codes = [code_of(catalog, fix, patch.by) for fix, patch in extensions]
    rows = []
    for (fix, patch), code in zip(extensions, codes):
        options = "".join(f', "{key}": {_literal(value)}' for key, value in patch.options().items() if value)
        rows.append(f'{{"fix_id": "{fix.id}", "code": {code.name}{options}}},\n')
    name = f"{hook.name}_extensions"
    body = f"extensions = [\n{textwrap.indent(''.join(rows), '    ')}]\nreturn {hook.name}(function, extensions)\n"
    return [_function(hook, name, "function", body), hook, *codes]


def registration(catalog: Catalog, fix: Fix, patch: Register) -> list[Definition]:
    """A function that puts the patch's entries into their tables, followed by the functions that it names."""
    entries, code = code_of(catalog, fix, patch.entries), code_of(catalog, fix, patch.by)
    body = textwrap.dedent(f"""\
        for table, key, value in {entries.name}({code.name}, {_literal(patch.ops)}):
            if value is None:
                table.pop(key, None)
            else:
                table[key] = value
    """)
    return [_function(entries, f"register_{code.name}_{entries.name}", "", body), entries, code]


def _function(beside: Definition, name: str, parameters: str, body: str) -> Definition:
    text = f"def {name}({parameters}):\n{textwrap.indent(body, '    ')}"
    return Definition(beside.module, name, _AFTER_ALL_LINES, text)


def _literal(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(json.dumps, value))}{',' * (len(value) == 1)})"
    return json.dumps(value)
