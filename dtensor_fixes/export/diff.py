"""Makes the unified diff that does to the library's source what a fix does at run time."""

from __future__ import annotations

import difflib
import posixpath
from collections.abc import Mapping

from dtensor_fixes.export.definitions import Import, definitions_behind
from dtensor_fixes.export.upstream_file import UpstreamFile
from dtensor_fixes.export.writing import format_module
from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.record import Fix, Patch, Replace, module_of
from dtensor_fixes.patching.site import stacking_key

# The patches that the installed release needs, of a fix and of those that it requires.
Plan = Mapping[Fix, tuple[Patch, ...]]


def make_diff(catalog: Catalog, fix: Fix, plan: Plan) -> tuple[str, list[str]]:
    """The diff, and the functions that it removes.

    A fix may require one in another library; each library gets its own helper module.
    """
    steps: dict[str, list[tuple[Fix, Patch]]] = {}
    for owner, patches in plan.items():
        for patch in patches:
            steps.setdefault(patch.target.partition(".")[0], []).append((owner, patch))
    parts = [_library_diff(catalog, fix, library_steps) for library_steps in steps.values()]
    return "".join(diff for diff, _ in parts), [name for _, removed in parts for name in removed]


def _library_diff(catalog: Catalog, fix: Fix, steps: list[tuple[Fix, Patch]]) -> tuple[str, list[str]]:
    modules = sorted({module_of(patch.target) for _, patch in steps})
    package = posixpath.commonpath([posixpath.dirname(module.replace(".", "/")) for module in modules]).split("/")
    helper_module = ".".join([*package, f"_{fix.name}"])
    files = {module: UpstreamFile(module, helper_module) for module in modules}

    for owner, patch in sorted(steps, key=lambda step: stacking_key(step[0].id, isinstance(step[1], Replace))):
        code_module, name = catalog.locate(owner, patch.by)
        [code] = definitions_behind(code_module, [name])
        module, _, qualname = patch.target.partition(":")
        edit = files[module].replace if isinstance(patch, Replace) else files[module].decorate
        edit(qualname, code)

    def would_cycle(wanted: Import) -> bool:
        """The patched files import the helpers, so these may import only what all of those files import already."""
        if wanted.package != package[0] or wanted == Import(package[0]):
            return False
        return not all(any(each.module == wanted.module for each in file.imports) for file in files.values())

    removed = [f"{file.module}.{name}" for file in files.values() for name in file.remove_orphans()]
    diffs = [_file_diff(file.path, file.before, file.after) for file in files.values()]
    if helpers := [helper for file in files.values() for helper in file.helpers]:
        path = helper_module.replace(".", "/") + ".py"
        diffs.append(_file_diff(path, "", format_module(fix.change, helpers, would_cycle)))
    return "".join(diffs), removed


def _file_diff(path: str, before: str, after: str) -> str:
    header = f"diff --git a/{path} b/{path}\n" + ("" if before else "new file mode 100644\n")
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    return header + "".join(difflib.unified_diff(old, new, f"a/{path}" if before else "/dev/null", f"b/{path}"))
