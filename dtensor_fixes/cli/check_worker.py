"""The process behind `check`: `python -m dtensor_fixes.cli.check_worker SECONDS SETUP ID...`, a JSON line per fix."""

import functools
import importlib
import json
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from dtensor_fixes._process import CATALOG
from dtensor_fixes.cli.check_setup import Setup
from dtensor_fixes.patching.effects import Effect, listeners

if TYPE_CHECKING:
    from dtensor_fixes.reproducers.job import Job


def run_reproducers(ids: Sequence[str], timeout: float, setup: Setup) -> Iterator[dict[str, str]]:
    import torch.distributed

    if not torch.distributed.is_available():
        yield from [{"outcome": "skipped", "detail": "this torch was built without torch.distributed"}] * len(ids)
        return
    from dtensor_fixes.reproducers import harness
    from dtensor_fixes.reproducers.job import Job

    harness.TIME_LIMIT_SECONDS = timeout
    if len(ids) > 2 and setup.device == "cpu" and not setup.threads:  # Only forks inherit the warmth.
        harness.warm_up()
    job = Job(setup.job) if setup.job else None
    for fix_id in ids:
        yield _result_of(fix_id, setup, job)


def _result_of(fix_id: str, setup: Setup, job: "Job | None") -> dict[str, str]:
    from dtensor_fixes.reproducers import harness

    with tempfile.NamedTemporaryFile("r") as journal:
        try:
            _start(fix_id, setup, job, journal.name)
        except harness.NotApplicable as reason:
            return {"outcome": "skipped", "detail": str(reason)}
        except harness.RankFailure as failure:
            return {"outcome": "failed", "detail": failure.summary}
        except Exception as error:
            return {"outcome": "failed", "detail": f"the reproducer could not start: {type(error).__name__}: {error}"}
        return {"outcome": "passed", "detail": "", "effects": " ".join(sorted(set(journal.read().split())))}


def _start(fix_id: str, setup: Setup, job: "Job | None", journal: str) -> None:
    from dtensor_fixes.reproducers import harness, job_ranks, threads

    needs, call = _load(fix_id).needs, functools.partial(_reproduce, fix_id, journal)
    if job is not None:
        job_ranks.run_on_job(job, fix_id, call, needs, setup.device)
    elif setup.threads:
        threads.run_spawned(functools.partial(threads.run_as_threads, call, needs, setup.device), needs, setup.device)
    else:
        harness.run_in_forks(call, needs)


def _reproduce(fix_id: str, journal: str) -> None:
    """What each rank does. The file `journal` gets the ids of the fixes that changed something."""

    def write(effect: Effect) -> None:
        with open(journal, "a") as file:
            file.write(f"{effect.id}\n")

    listeners.append(write)
    _load(fix_id).__wrapped__()


def _load(fix_id: str) -> Any:
    return importlib.import_module(CATALOG.reproducer_module(CATALOG.find(fix_id))).reproduce


def _end_with_parent() -> None:
    os.read(0, 1)  # The parent never writes, so this returns when it is gone, even if it was killed.
    os.killpg(os.getpid(), signal.SIGKILL)


def main() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    seconds, setup, *ids = sys.argv[1:]
    with open(os.dup(1), "w") as results:
        os.dup2(2, 1)  # Whatever torch or a reproducer prints stays out of the results.
        for result in run_reproducers(ids, float(seconds), Setup(*json.loads(setup))):
            print(json.dumps(result), file=results, flush=True)


if __name__ == "__main__":
    main()
