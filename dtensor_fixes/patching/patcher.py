"""Keeps the process in step with the enabled fixes as modules are imported and fixes are switched.

The modules that matter only once a target is imported are imported then, to keep `import dtensor_fixes` quick.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.import_hook import ImportHook
from dtensor_fixes.patching.log import info, warn_once_per_job
from dtensor_fixes.patching.record import Fix, PatchError, State, Status, Target, module_of
from dtensor_fixes.patching.report import full_report, short_report
from dtensor_fixes.patching.settings import Settings
from dtensor_fixes.patching.switches import Switches

if TYPE_CHECKING:
    from dtensor_fixes.patching.installer import Installer
    from dtensor_fixes.patching.recognition import Verdict
    from dtensor_fixes.patching.site import Layer

_COMPILER_CONFIG = "torch.compiler.config"


class Patcher:
    def __init__(self, catalog: Catalog, on_import: Mapping[str, str] | None = None) -> None:
        """`on_import` names, for a module, a "module:function" to call with it once it has run."""
        self.has_started = self._is_registered = False
        self._catalog, self._settings = catalog, Settings()
        self._fixes = catalog.with_requirements(catalog)
        self._switches = Switches({})
        self._modules_of = {fix.id: fix.modules for fix in catalog}
        self._modules: set[str] = set().union(*self._modules_of.values())
        self._on_import = on_import or {}
        self._hook = ImportHook({*self._modules, *self._on_import, _COMPILER_CONFIG}, self._sync)
        self._installer: Installer | None = None
        self._verdicts: dict[str, Verdict] = {}
        self._loaded: dict[str, list[Layer]] = {}
        # Why a fix whose source was recognized could still not be applied in this process.
        self._obstacles: dict[str, str] = {}
        self._reported: set[Status] = set()
        # Nothing is imported or logged under this lock: a thread that holds an import lock, or that holds
        # logging's lock in order to fork, may be waiting for it.
        self._lock = threading.RLock()
        self._this_thread = threading.local()

    def start(self, settings: Settings, withheld: Mapping[str, str] | None = None) -> None:
        """`withheld` gives the reason for each fix that is to stay off until `release`."""
        self.has_started, self._settings = True, settings
        self._switches = Switches(settings.reasons_for_disabling(), withheld)
        self._register()
        if withheld:
            # The program has not asked for the fixes, so what it has compiled stays.
            self._hook.wait_for_other_threads()
            self._sync()
        else:
            self._sync_now()

    def _register(self) -> None:
        """With every fix disabled, the process is left without a trace of the package."""
        if self._is_registered or not self._enabled():
            return
        self._is_registered = True
        if hasattr(os, "register_at_fork"):
            lock = self._lock  # Held across a fork, so that no child starts with half a patch or a stuck lock.
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
        self._hook.install()

    def release(self) -> None:
        """Switches on the fixes that `start` withheld."""
        with self._lock:
            self._switches.release()
        self._sync_now()

    def enabled_ids(self) -> list[str]:
        return [fix.id for fix in self._enabled()]

    def apply(self, fixes: Iterable[Fix]) -> None:
        self.resume(self._catalog.with_requirements(fixes))

    def resume(self, fixes: list[Fix]) -> None:
        """Undoes `revert`. Unlike `apply`, it does not switch on what the fixes require."""
        with self._lock:
            self._switches.switch_on(fixes)
            for fix in fixes:
                self._obstacles.pop(fix.id, None)  # It may be gone by now.
        self._sync_now()

    def revert(self, fixes: Iterable[Fix]) -> list[Fix]:
        """Returns those of `fixes` that were on."""
        with self._lock:
            were_on = self._switches.switch_off(fixes)
        self._sync_now()
        return were_on

    def status(self) -> list[Status]:
        self._sync(may_raise=False)
        for fix in self._enabled():
            if all(self._hook.has_run(module.partition(".")[0]) for module in fix.modules):
                self._recognize(fix)
        with self._lock:
            statuses = [self._status_of(fix) for fix in self._catalog]
        self._report(statuses, strict=False)
        return statuses

    def _enabled(self) -> list[Fix]:
        return [fix for fix in self._fixes if fix.id not in self._switches.disabled]

    def _cache_key(self) -> list[str]:
        """What tells this process's patches from another's, whichever modules happen to be imported."""
        fixes = [fix.id for fix in self._enabled() if fix.id not in self._obstacles]
        return fixes + [f"forced:{fix_id}" for fix_id in fixes if fix_id in self._settings.forced]

    def _sync_now(self) -> None:
        self._register()
        self._hook.wait_for_other_threads()
        if self._sync():
            from dtensor_fixes.patching.torch_state import drop_compiled_code, warn_of_stale_plans

            drop_compiled_code()
            warn_of_stale_plans()

    def _sync(self, may_raise: bool = True) -> bool:
        """Applies what is due and removes what is disabled. Returns whether anything changed."""
        if not self._is_registered:
            return False
        if getattr(self._this_thread, "syncing", False):
            return False  # A fix's own code is importing a target; the loop below comes round to it.
        self._this_thread.syncing = True
        try:
            while True:
                imported = self._imported()
                reached = imported | set(filter(self._will_never_run, self._modules - imported))
                due = [fix for fix in self._enabled() if self._modules_of[fix.id] & reached]
                for fix in due:
                    self._load(fix, imported)
                if imported == self._imported():
                    break
            self._tag_compile_caches()
            self._call_on_import()
            with self._lock, _collector_paused():
                reloaded = self._installer.reloaded_targets(imported) if self._installer else set()
                changes = self._commit(reloaded)
                failures = [self._status_of(fix) for fix in due if not self._is_installed(fix)]
        finally:
            self._this_thread.syncing = False
        for change in changes:
            info(f"{change.id}: {change.reason}")
        if reloaded:
            modules = ", ".join(sorted(set(map(module_of, reloaded))))
            warn_once_per_job(f"{modules} was reloaded or reset, so its fixes have been applied again.")
        self._report(failures, strict=may_raise and self._settings.strict)
        return bool(changes)

    def _tag_compile_caches(self) -> None:
        if self._hook.has_run(_COMPILER_CONFIG):
            from dtensor_fixes.patching.cache_tag import extend_cache_key_tag

            extend_cache_key_tag(sys.modules[_COMPILER_CONFIG], self._cache_key)

    def _call_on_import(self) -> None:
        for watched in filter(self._hook.has_run, self._on_import):
            module, _, function = self._on_import[watched].partition(":")
            getattr(importlib.import_module(module), function)(sys.modules[watched])

    def _imported(self) -> set[str]:
        return set(filter(self._hook.has_run, self._modules & sys.modules.keys()))

    def _will_never_run(self, module: str) -> bool:
        package = module.rpartition(".")[0]
        return package in sys.modules and self._hook.has_run(package) and _is_missing(module)

    def _recognize(self, fix: Fix) -> Verdict:
        if fix.id not in self._verdicts:
            from dtensor_fixes.patching.recognition import recognize_installed

            # Even a disabled requirement is read, since it does not count on a release that does not need it.
            for required in fix.requires:
                self._recognize(self._catalog.find(required))
            self._verdicts[fix.id] = recognize_installed(self._catalog, fix, force=fix.id in self._settings.forced)
        return self._verdicts[fix.id]

    def _load(self, fix: Fix, imported: set[str]) -> None:
        """The slow part, done without the lock: reads the targets' source and imports the fix's code."""
        patches = self._recognize(fix).patches
        loaded = self._loaded.get(fix.id, [])
        if fix.id in self._obstacles or len(loaded) == len(patches):
            return
        if any(module_of(patch.target) not in imported and not patch.may_follow for patch in patches):
            return
        done = [layer.patch for layer in loaded]
        if due := tuple(patch for patch in patches if module_of(patch.target) in imported and patch not in done):
            from dtensor_fixes.patching.installer import Installer, load_layers

            with self._lock:
                self._installer = self._installer or Installer()
            try:
                self._loaded[fix.id] = loaded + load_layers(self._catalog, fix, due)
            except Exception as error:
                self._obstacles[fix.id] = f"loading it raised {type(error).__name__}: {error}"

    def _commit(self, reloaded: set[Target]) -> list[Status]:
        """Returns the new status of each fix that was installed or removed."""
        installer = self._installer
        if installer is None:
            return []
        were_installed = set(installer.installed)
        changed = self._install_and_remove(installer, reloaded)
        try:
            while obstacles := installer.swap_code():
                self._obstacles.update(obstacles)
                changed += self._install_and_remove(installer, reloaded=set())
        except BaseException:  # After an interrupt, no fix may be left in force without its edits.
            for fix_id in installer.installed.keys() - were_installed:
                installer.uninstall(fix_id)
            raise
        changed = list({fix.id: fix for fix in changed}.values())
        try:
            installer.publish(self._hook.imported_since)
        except Exception as error:
            # Aliases or caches may now disagree with the new patches, so those come out again.
            for fix in filter(self._is_installed, changed):
                installer.uninstall(fix.id)
                self._obstacles[fix.id] = f"updating torch's aliases and caches raised {type(error).__name__}: {error}"
            installer.swap_code()
            with contextlib.suppress(Exception):  # Aliases are restored first; the caches would fail as before.
                installer.publish(self._hook.imported_since)
        return [self._status_of(fix) for fix in changed]

    def _install_and_remove(self, installer: Installer, reloaded: set[Target]) -> list[Fix]:
        changed = []
        for fix in self._fixes:
            layers = self._loaded.get(fix.id)
            if layers is None:
                continue
            if fix.id in self._switches.disabled or fix.id in self._obstacles or self._unmet_requirement(fix):
                if self._is_installed(fix):
                    installer.uninstall(fix.id)
                    changed.append(fix)
            elif installer.installed.get(fix.id) != layers or any(layer.patch.target in reloaded for layer in layers):
                if obstacle := installer.install(fix.id, layers, force=fix.id in self._settings.forced):
                    self._obstacles[fix.id] = obstacle
                else:
                    changed.append(fix)
        return changed

    def _is_installed(self, fix: Fix) -> bool:
        return self._installer is not None and fix.id in self._installer.installed

    def _unmet_requirement(self, fix: Fix) -> Status | None:
        for required in map(self._catalog.find, self._verdicts[fix.id].requires):
            is_needed = self._verdicts[required.id].state is not State.NOT_NEEDED
            if is_needed and not self._is_installed(required) and not self._will_follow(required):
                return self._status_of(required)
        return None

    def _will_follow(self, fix: Fix) -> bool:
        """Whether nothing waits for the fix: it lands with its targets' modules, and so before their code can run."""
        verdict = self._verdicts[fix.id]
        if verdict.state is not State.PENDING or fix.id in self._switches.disabled or fix.id in self._obstacles:
            return False
        return all(patch.may_follow for patch in verdict.patches) and self._unmet_requirement(fix) is None

    def _status_of(self, fix: Fix) -> Status:
        verdict = self._verdicts.get(fix.id)
        if reason := self._switches.disabled.get(fix.id):
            return Status(fix.id, State.DISABLED, reason)
        if self._installer is not None and verdict is not None and self._is_installed(fix):
            return self._installer.status(fix.id, verdict.reason)
        if verdict is not None and verdict.state is not State.PENDING:
            return Status(fix.id, verdict.state, verdict.reason)
        if obstacle := self._obstacles.get(fix.id):
            return Status(fix.id, State.UNRECOGNIZED, obstacle)
        if verdict is not None and (unmet := self._unmet_requirement(fix)):
            return Status(fix.id, unmet.state, f"it requires {unmet.id}, which is {unmet.state}")
        patches = verdict.patches if verdict else fix.patches
        modules = {module_of(patch.target) for patch in patches if not patch.may_follow} or fix.modules
        awaited = sorted(module for module in modules if not self._hook.has_run(module))
        return Status(fix.id, State.PENDING, f"waits for the import of {', '.join(awaited)}")

    def _report(self, statuses: list[Status], strict: bool) -> None:
        failures = [status for status in statuses if status.state is State.UNRECOGNIZED]
        if failures and strict:
            raise PatchError(full_report(failures))
        with self._lock:
            unreported = [failure for failure in failures if failure not in self._reported]
            self._reported.update(unreported)
        if unreported:
            warn_once_per_job(short_report(unreported))


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """The syntax trees of edits would age into the oldest generation, and bring on a collection of all of torch."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@functools.cache
def _is_missing(module: str) -> bool:
    from dtensor_fixes.patching.source import install_root, module_file

    return module_file(install_root(module) or "", module) is None
