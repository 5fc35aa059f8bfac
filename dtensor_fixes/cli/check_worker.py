"""The process behind `check`: `python -m dtensor_fixes.cli.check_worker SECONDS ID...` prints a JSON line per fix."""

import contextlib
import importlib
import json
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence

from dtensor_fixes._process import CATALOG
from dtensor_fixes.patching.effects import listeners


def run_reproducers(ids: Sequence[str], timeout: float) -> Iterator[dict[str, str]]:
    import torch.distributed

    if not torch.distributed.is_available():
        yield from [{"outcome": "skipped", "detail": "this torch was built without torch.distributed"}] * len(ids)
        return
    from dtensor_fixes.reproducers import harness

    harness.TIME_LIMIT_SECONDS = timeout
    if len(ids) > 2:
        harness.warm_up()
    yield from map(_run_reproducer, ids)


def _run_reproducer(fix_id: str) -> dict[str, str]:
    from dtensor_fixes.reproducers import harness

    try:
        with _journal_of_effects() as acted:
            importlib.import_module(CATALOG.reproducer_module(CATALOG.find(fix_id))).reproduce()
    except harness.NotApplicable as reason:
        return {"outcome": "skipped", "detail": str(reason)}
    except harness.RankFailure as failure:
        return {"outcome": "failed", "detail": failure.summary}
    except Exception as error:
        return {"outcome": "failed", "detail": f"the reproducer could not start: {type(error).__name__}: {error}"}
    return {"outcome": "passed", "detail": "", "effects": " ".join(sorted(acted))}


@contextlib.contextmanager
def _journal_of_effects() -> Iterator[set[str]]:
    """Fills up, at the end of the block, with the ids of the fixes that changed something in a fork."""
    ids: set[str] = set()
    with tempfile.TemporaryFile("ab+", buffering=0) as journal:
        listeners.append(lambda effect: journal.write(f"{effect.id}\n".encode()))
        try:
            yield ids
        finally:
            listeners.pop()
        journal.seek(0)
        ids.update(journal.read().decode().split())


def _end_with_parent() -> None:
    os.read(0, 1)  # The parent never writes, so this returns when it is gone, even if it was killed.
    os.killpg(os.getpid(), signal.SIGKILL)


def main() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with open(os.dup(1), "w") as results:
        os.dup2(2, 1)  # Whatever torch or a reproducer prints stays out of the results.
        for result in run_reproducers(sys.argv[2:], float(sys.argv[1])):
            print(json.dumps(result), file=results, flush=True)


if __name__ == "__main__":
    main()
