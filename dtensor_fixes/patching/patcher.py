"""Keeps the process in step with the set of enabled fixes as modules are imported and fixes are switched.

Modules that only matter once a target is imported are imported late, to keep `import dtensor_fixes` quick.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from dtensor_fixes.patching import log
from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.import_hook import ImportHook
from dtensor_fixes.patching.record import Fix, PatchError, State, Status, module_of
from dtensor_fixes.patching.settings import DISABLE, FORCE, Settings

if TYPE_CHECKING:
    from dtensor_fixes.patching.installer import Installer, Layers
    from dtensor_fixes.patching.recognition import Verdict

_COMPILER_CONFIG = "torch.compiler.config"


class Patcher:
    def __init__(self, catalog: Catalog, settings: Settings) -> None:
        self.catalog, self.settings = catalog, settings
        self._switched_off = dict.fromkeys(settings.disabled, f"named in {DISABLE}")
        self._verdicts: dict[str, Verdict] = {}
        self._outcomes: dict[str, Status] = {}
        # Fixes whose source was recognized but that could not be applied in this process.
        self._blocked: set[str] = set()
        self._warned: set[Status] = set()
        self._tagged_config: object = None
        self._installer: Installer | None = None
        # Nothing is imported under this lock: a thread that holds a module's import lock may be waiting for it.
        self._lock = threading.RLock()
        self._this_thread = threading.local()
        modules = {module_of(patch.target) for fix in catalog for patch in fix.patches}
        self._hook = ImportHook({*modules, _COMPILER_CONFIG}, self._sync)

    def start(self) -> None:
        if hasattr(os, "register_at_fork"):
            lock = self._lock
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
        self._hook.install()
        self._sync_now()

    def apply(self, fixes: Iterable[Fix]) -> None:
        with self._lock:
            for fix in self.catalog.with_requirements(fixes):
                self._switched_off.pop(fix.id, None)
                if fix.id in self._blocked:  # The obstacle may be gone.
                    self._blocked.remove(fix.id)
                    del self._outcomes[fix.id]
        self._sync_now()

    def revert(self, fixes: Iterable[Fix]) -> list[Fix]:
        """Returns those of `fixes` that were not switched off already."""
        with self._lock:
            were_on = [fix for fix in fixes if fix.id not in self._switched_off]
            self._switched_off.update({fix.id: "reverted" for fix in were_on})
        self._sync_now()
        return were_on

    def resume(self, fixes: Iterable[Fix]) -> None:
        """Undoes `revert`. Unlike `apply`, it does not switch on what the fixes require."""
        with self._lock:
            for fix in fixes:
                self._switched_off.pop(fix.id, None)
        self._sync_now()

    def status(self) -> list[Status]:
        self._sync()
        for fix in self.catalog:
            if not self._why_disabled(fix) and all(self._hook.has_run(name.split(".")[0]) for name in _modules(fix)):
                self._recognize(fix)
        with self._lock:
            statuses = [self._status_of(fix) for fix in self.catalog]
        self._warn([status for status in statuses if status.state is State.UNRECOGNIZED])
        return statuses

    def enabled_ids(self) -> list[str]:
        """What tells this process's patches from another's, whichever modules happen to be imported."""
        return [
            fix.id + "!" * (fix.id in self.settings.forced)
            for fix in self.catalog
            if not self._why_disabled(fix) and fix.id not in self._blocked
        ]

    def _sync_now(self) -> None:
        self._hook.wait_for_other_threads()
        if self._sync():
            from dtensor_fixes.patching.torch_state import drop_compiled_code

            drop_compiled_code()

    def _sync(self) -> bool:
        """Applies what is due and removes what is disabled. Returns whether anything changed."""
        if getattr(self._this_thread, "syncing", False):
            return False  # A fix's own code is importing a target. The loop below comes round to it.
        self._this_thread.syncing = True
        try:
            self._tag_compile_caches()
            changed, failures = False, []
            while True:
                module_count = len(sys.modules)
                prepared = {fix.id: self._prepare(fix) for fix in self.catalog}
                with self._lock:
                    failures += self._commit(prepared)
                    changed |= self._installer is not None and self._installer.publish()
                if len(sys.modules) == module_count:
                    break
        finally:
            self._this_thread.syncing = False
        if failures and self.settings.strict:
            raise PatchError(_failure_message(failures))
        self._warn(failures)
        return changed

    def _tag_compile_caches(self) -> None:
        if self._hook.has_run(_COMPILER_CONFIG) and type(sys.modules[_COMPILER_CONFIG]) is not self._tagged_config:
            from dtensor_fixes.patching.cache_tag import extend_cache_key_tag

            extend_cache_key_tag(sys.modules[_COMPILER_CONFIG], self.enabled_ids)
            self._tagged_config = type(sys.modules[_COMPILER_CONFIG])

    def _recognize(self, fix: Fix) -> Verdict:
        from dtensor_fixes.patching.recognition import Verdict, recognize_installed

        if fix.id not in self._verdicts:
            try:
                verdict = recognize_installed(self.catalog, fix, force=fix.id in self.settings.forced)
            except (OSError, ValueError) as error:
                verdict = Verdict(State.UNRECOGNIZED, f"its source or fingerprints cannot be read: {error}")
            self._verdicts[fix.id] = verdict
        return self._verdicts[fix.id]

    def _prepare(self, fix: Fix) -> Layers | Status | Exception | None:
        """The slow part, done without the lock: the code to install, why there is none, or None if it is too early."""
        if fix.id in self._outcomes or self._why_disabled(fix) or not any(map(self._is_due, _modules(fix))):
            return None
        verdict = self._recognize(fix)
        if verdict.state is not State.PENDING:
            return Status(fix.id, verdict.state, verdict.reason)
        if not all(self._hook.has_run(module_of(patch.target)) for patch in verdict.patches):
            return None
        from dtensor_fixes.patching.installer import Installer, load_layers

        with self._lock:
            self._installer = self._installer or Installer()
        try:
            return load_layers(self.catalog, fix, verdict.patches)
        except Exception as error:
            return error

    def _is_due(self, module: str) -> bool:
        """Whether `module` has been imported, or never will be because its package has no such module."""
        if self._hook.has_run(module):
            return True
        if not self._hook.has_run(module.rpartition(".")[0]):
            return False
        from dtensor_fixes.patching.source import install_root, module_file

        return module_file(install_root(module) or "", module) is None

    def _commit(self, prepared: dict[str, Layers | Status | Exception | None]) -> list[Status]:
        """Returns the fixes that failed."""
        failures = []
        for fix in self._in_dependency_order:
            work = prepared[fix.id]
            if self._is_applied(fix):
                work = self._revisit(fix)
            elif fix.id in self._outcomes or self._why_disabled(fix):
                continue
            outcome = work if work is None or isinstance(work, Status) else self._install(fix, work)
            if outcome is not None:
                self._outcomes[fix.id] = outcome
                if outcome.state is State.UNRECOGNIZED:
                    failures.append(outcome)
        return failures

    def _revisit(self, fix: Fix) -> Layers | None:
        """Removes an applied fix that is now disabled. Returns its layers if a reload means installing them again."""
        assert self._installer is not None
        if self._why_disabled(fix):
            self._installer.uninstall(fix.id)
            del self._outcomes[fix.id]
            log.info(f"{fix.id}: reverted")
            return None
        sites = self._installer.sites_of(fix.id)
        if not all(self._hook.has_run(module_of(site.target)) for site in sites):
            return None
        reloaded = [site for site in sites if site.was_reloaded()]
        if not reloaded:
            return None
        self._reloaded.update(module_of(site.target) for site in reloaded)
        return {site.target: site.layers[fix.id] for site in sites}

    def _install(self, fix: Fix, layers: Layers | Exception) -> Status | None:
        assert self._installer is not None
        for required in map(self._status_of, map(self.catalog.find, fix.requires)):
            if required.state is State.PENDING:
                return None
            if required.state is State.UNRECOGNIZED:
                return self._block(fix, f"it requires {required.id}, which is not applied")
        if isinstance(layers, Exception):
            return self._block(fix, f"loading it raised {type(layers).__name__}: {layers}")
        try:
            intrusion = self._intrusion(layers)
            if intrusion and fix.id not in self.settings.forced:
                return self._block(fix, intrusion)
            self._installer.install(fix.id, layers)
        except Exception as error:
            return self._block(fix, f"applying it raised {type(error).__name__}: {error}")
        summary = ", ".join(
            f"{'replaced' if layer.replaces else 'wrapped'} {target}" for target, layer in layers.items()
        )
        log.info(f"{fix.id}: {summary}")
        return Status(fix.id, State.APPLIED, summary)

    def _block(self, fix: Fix, reason: str) -> Status:
        assert self._installer is not None
        self._installer.uninstall(fix.id)
        self._blocked.add(fix.id)
        return Status(fix.id, State.UNRECOGNIZED, reason)

    def _intrusion(self, targets: Iterable[str]) -> str | None:
        assert self._installer is not None
        for target in targets:
            if intruder := self._installer.site(target).intruder():
                return f"another library has replaced {target} with {intruder}"
        return None

    def _status_of(self, fix: Fix) -> Status:
        if reason := self._why_disabled(fix):
            return Status(fix.id, State.DISABLED, reason)
        if self._is_applied(fix):
            return self._applied_status(fix)
        if fix.id in self._outcomes:
            return self._outcomes[fix.id]
        verdict = self._verdicts.get(fix.id)
        if verdict is not None and verdict.state is not State.PENDING:
            return Status(fix.id, verdict.state, verdict.reason)
        modules = {module_of(patch.target) for patch in verdict.patches} if verdict else _modules(fix)
        missing = sorted(module for module in modules if not self._hook.has_run(module))
        reason = f"waits for the import of {', '.join(missing)}" if missing else f"waits for {', '.join(fix.requires)}"
        return Status(fix.id, State.PENDING, reason)

    def _applied_status(self, fix: Fix) -> Status:
        """Another library may have patched the same functions since."""
        assert self._installer is not None
        status, sites = self._outcomes[fix.id], self._installer.sites_of(fix.id)
        if intrusion := self._intrusion(site.target for site in sites):
            return Status(fix.id, State.UNRECOGNIZED, f"since it was applied, {intrusion}")
        if wrapped := [site.target for site in sites if site.is_wrapped()]:
            return status._replace(reason=f"{status.reason}; another library has since wrapped {', '.join(wrapped)}")
        return status

    def _is_applied(self, fix: Fix) -> bool:
        return fix.id in self._outcomes and self._outcomes[fix.id].state is State.APPLIED

    def _why_disabled(self, fix: Fix) -> str | None:
        off = (name for name in fix.requires if self._why_disabled(self.catalog.find(name)))
        return self._switched_off.get(fix.id) or next((f"it requires {name}, which is disabled" for name in off), None)

    @functools.cached_property
    def _in_dependency_order(self) -> list[Fix]:
        return self.catalog.with_requirements(self.catalog)

    @functools.cached_property
    def _reloaded(self) -> set[str]:
        return set()

    def _warn(self, failures: list[Status]) -> None:
        with self._lock:
            new = [failure for failure in failures if failure not in self._warned]
            self._warned.update(new)
            reloaded = sorted(self._reloaded)
            self._reloaded.clear()
        if new:
            log.warn_once_per_job(_failure_message(new))
        if reloaded:
            log.warn_once_per_job(f"{', '.join(reloaded)} was reloaded, so its fixes have been applied again.")


def _modules(fix: Fix) -> set[str]:
    return {module_of(patch.target) for patch in fix.patches}


def _failure_message(failures: list[Status]) -> str:
    listed = "; ".join(f"{failure.id} ({failure.reason})" for failure in failures)
    ids = " ".join(failure.id for failure in failures)
    return (
        f"not in force: {listed}. Run `dtensor-fixes check {ids}` to see whether this installation has the fault. "
        f"To go without a fix, name it in {DISABLE}; to apply it regardless, in {FORCE}."
    )
