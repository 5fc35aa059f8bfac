"""Runs a reproducer on the ranks of a torchrun job: over NCCL on GPUs, and over gloo on CPUs.

Each run gets fresh processes and a process group of its own, which a failure may leave in any state. The processes
that started them agree on the outcome through the job's store, never through a collective, so none waits for a rank
that has failed.
"""

import contextlib
import functools
import json
import tempfile
import time

from dtensor_fixes.reproducers import harness
from dtensor_fixes.reproducers.devices import skip_if_unsuited, use_device
from dtensor_fixes.reproducers.job import Job
from dtensor_fixes.reproducers.processes import Call, Failure, FreshProcess, hang

_SECONDS_BETWEEN_POLLS = 0.05


def run_on_job(job: Job, key: str, call: Call, needs: harness.Needs, device: str) -> None:
    """Runs `call` on the first ranks. Every rank must come here with a new `key`, and all return or raise alike."""
    skip_if_unsuited(needs, device)
    ranks = needs.gloo or 1
    if ranks > job.size:
        raise harness.NotApplicable(f"needs {ranks} ranks, and the job has {job.size}")
    with contextlib.ExitStack() as stack:
        own_folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        # The ranks of a node share a folder, and so their compile caches, as they do in training.
        folder = job.exchange(f"{key}/folder", own_folder)[job.rank - job.local_rank]
        process = None
        if job.rank < ranks:
            as_rank = functools.partial(_run_as_rank, f"{job.name}/{key}/group", call, needs, device, folder)
            process = FreshProcess(as_rank, "fork" if device == "cpu" else "spawn")
            stack.callback(process.close)
        failure = _agree_on_outcome(job, key, process, ranks)
    harness.raise_if_failed(failure)


def _agree_on_outcome(job: Job, key: str, process: FreshProcess | None, ranks: int) -> Failure | None:
    """The first failure that any rank reports, or None once all `ranks` have passed."""
    outcome_key, deadline = f"{key}/outcome", time.monotonic() + harness.TIME_LIMIT_SECONDS

    def propose(outcome: Failure | None) -> None:
        job.store.compare_set(outcome_key, "", json.dumps(outcome))

    while not job.store.check([outcome_key]):
        if process is not None and process.has_ended():
            failure, process = process.read_failure(), None
            if failure is not None or job.store.add(f"{key}/passed", 1) == ranks:
                propose(failure)
        elif time.monotonic() > deadline:
            propose(hang(harness.TIME_LIMIT_SECONDS))
        else:
            time.sleep(_SECONDS_BETWEEN_POLLS)
    fields = json.loads(job.store.get(outcome_key))
    return None if fields is None else Failure(*fields)


def _run_as_rank(name: str, call: Call, needs: harness.Needs, device: str, folder: str) -> None:
    job = Job(name)  # with a connection of its own
    harness.prepare_process(folder)
    use_device(device, job.local_rank)
    if needs.gloo:
        harness.run_in_group(call, "gloo" if device == "cpu" else "nccl", job.store, job.rank, needs.gloo)
    else:
        harness.run_alone(call, needs)
