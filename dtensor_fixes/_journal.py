"""What each process of a job does for `run --report`, `--audit` and `--record`.

Every event goes to a file at once, so nothing is lost if the process is killed or leaves through `os._exit`.
"""

import atexit
import contextlib
import functools
import json
import os
import sys
from pathlib import Path
from typing import Any

from dtensor_fixes.patching import effects
from dtensor_fixes.patching.import_hook import ImportHook

# `run` sets these. The second holds the limit in bytes, and only if there is to be an audit.
FOLDER = "DTENSOR_FIXES_JOURNAL"
AUDIT = "DTENSOR_FIXES_JOURNAL_AUDIT"
# The folder, the number of steps and whether to fill the parameters, as a JSON list.
RECORD = "DTENSOR_FIXES_RECORD"

_C10D = "torch.distributed.distributed_c10d"


class Journal:
    def __init__(self, folder: str, max_bytes: str | None) -> None:
        self._folder, self._max_bytes = folder, max_bytes
        self._hook = ImportHook({_C10D}, self._watch_process_group)
        self._is_watching = self._is_auditing = False

    def start(self) -> None:
        effects.listeners.append(lambda effect: self._write("Effect", effect._asdict()))
        self._hook.install()
        self._watch_process_group()

    def _write(self, event: str, fields: dict[str, Any]) -> None:
        # A process may outlive the job, and with it the folder.
        with contextlib.suppress(FileNotFoundError), open(os.path.join(self._folder, str(os.getpid())), "a") as file:
            file.write(json.dumps([event, fields]) + "\n")

    def _watch_process_group(self) -> None:
        """No DTensor comes before a process group, and processes without one need not import what the audit does."""
        if self._is_watching or not self._hook.has_run(_C10D):
            return
        self._is_watching = True
        c10d: Any = sys.modules[_C10D]
        update = c10d._update_default_pg

        @functools.wraps(update)
        def update_default_group(group: Any) -> None:
            update(group)
            if group is not None:
                self._write("rank", {"rank": group.rank()})
                self._begin_audit()

        c10d._update_default_pg = update_default_group

    def _begin_audit(self) -> None:
        if self._max_bytes is None or self._is_auditing:
            return
        self._is_auditing = True
        from dtensor_fixes.auditing import audit, result

        def write(outcome: result.Outcome) -> None:
            self._write(*(("right", {}) if outcome is None else (type(outcome).__name__, outcome._asdict())))

        result.listeners.append(write)
        until_exit = contextlib.ExitStack()
        until_exit.enter_context(audit(self._max_bytes))
        atexit.register(until_exit.close)


def record_once_torch_is_imported(settings: str) -> None:
    folder, steps, same_init = json.loads(settings)
    has_begun = False

    def begin() -> None:
        nonlocal has_begun
        if not has_begun and hook.has_run("torch"):
            has_begun = True
            from dtensor_fixes.comparing.recorder import Recorder

            Recorder(Path(folder), steps, same_init).start()

    hook = ImportHook({"torch"}, begin)
    hook.install()
    begin()
