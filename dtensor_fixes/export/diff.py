"""Makes the unified diff that does to the library's source what a fix does at run time."""

from __future__ import annotations

import difflib
import os
from collections.abc import Mapping
from pathlib import Path

from dtensor_fixes.export.definitions import Import
from dtensor_fixes.export.op_patches import code_of, hook_decorator, registration
from dtensor_fixes.export.upstream_file import UpstreamFile
from dtensor_fixes.export.writing import format_module
from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.record import Extend, Fix, Patch, Register, Replace, Target, module_of
from dtensor_fixes.patching.site import stacking_key
from dtensor_fixes.patching.source import install_root, module_file

# The patches that the installed release needs, of a fix and of those that it requires.
PatchesByFix = Mapping[Fix, tuple[Patch, ...]]


def make_diff(catalog: Catalog, fix: Fix, needed: PatchesByFix) -> tuple[str, list[str]]:
    """The diff, and the functions that it removes.

    A fix may require one in another library; each library gets its own helper module.
    """
    steps: dict[str, list[tuple[Fix, Patch]]] = {}
    for owner, patches in needed.items():
        for patch in patches:
            steps.setdefault(patch.target.partition(".")[0], []).append((owner, patch))
    parts = [_library_diff(catalog, fix, library_steps) for library_steps in steps.values()]
    return "".join(diff for diff, _ in parts), [name for _, removed in parts for name in removed]


def _library_diff(catalog: Catalog, fix: Fix, steps: list[tuple[Fix, Patch]]) -> tuple[str, list[str]]:
    modules = sorted(
        {patch.filled_by if isinstance(patch, Register) else module_of(patch.target) for _, patch in steps}
    )
    paths = [Path(module_file(install_root(module) or "", module) or "") for module in modules]
    package = (
        Path(os.path.commonpath([path.parent for path in paths])).relative_to(install_root(modules[0]) or "").parts
    )
    helper_module = ".".join([*package, f"_{fix.name}"])
    files = {module: UpstreamFile(module, helper_module) for module in modules}

    hooked: dict[tuple[Target, str], list[tuple[Fix, Extend]]] = {}
    for owner, patch in sorted(steps, key=lambda step: stacking_key(step[0].id, step[1])):
        module, _, qualname = patch.target.partition(":")
        if isinstance(patch, Extend):
            hooked.setdefault((patch.target, patch.hook), []).append((owner, patch))
        elif not isinstance(patch, Register):
            edit = files[module].replace if isinstance(patch, Replace) else files[module].decorate
            edit(qualname, code_of(catalog, owner, patch.by))
    for (target, _), extensions in hooked.items():
        module, _, qualname = target.partition(":")
        files[module].decorate(qualname, *hook_decorator(catalog, extensions))
    for owner, patch in steps:
        if isinstance(patch, Register):
            files[patch.filled_by].call_at_end(*registration(catalog, owner, patch))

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
