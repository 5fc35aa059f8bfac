"""Runs a job on fresh ranks, each of which compares what it has with the run of one process."""

from typing import NamedTuple

import torch

from dtensor_fixes.reproducers.harness import RankFailure, isolated
from scripts.jobs.job import Job, simpler_jobs
from scripts.jobs.resuming import resumed
from scripts.jobs.training import OneProcess, OnMesh, Step, weights_of

STEPS = 3


class Outcome(NamedTuple):
    verdict: str  # "right", "wrong", "error" or "hang"
    detail: str = ""
    traceback: str = ""


def judge(job: Job) -> Outcome:
    try:
        isolated(gloo=job.ranks)(_train_and_compare)(job)
    except RankFailure as failure:
        if failure.summary.startswith("silently wrong"):
            return Outcome("wrong", failure.summary)
        is_hang = failure.summary.startswith("hung") or "Timed out" in failure.summary
        return Outcome("hang" if is_hang else "error", failure.summary, str(failure))
    return Outcome("right")


def shrink(job: Job, outcome: Outcome) -> Job:
    """A job that fails in the same way, and that does not once any one feature is taken away."""

    def fails_alike(simpler: Job) -> bool:
        other = judge(simpler)
        is_same_error = outcome.verdict != "error" or other.detail[:40] == outcome.detail[:40]
        return other.verdict == outcome.verdict and is_same_error

    while simpler := next(filter(fails_alike, simpler_jobs(job)), None):
        job = simpler
    return job


def _train_and_compare(job: Job) -> None:
    alone, parallel = OneProcess(job), OnMesh(job, job.degrees)
    initial = weights_of([alone.model])
    for number in range(STEPS):
        if number == STEPS - 1 and job.resumed_degrees is not None:
            parallel = resumed(parallel, job.resumed_degrees)
        # bfloat16 has eight bits, and the ranks round other partial sums than one process does.
        compare(parallel.step(number), alone.step(number), initial, number, 0.1 if job.mixed_precision else 1e-3)


def compare(got: Step, want: Step, initial: dict[str, torch.Tensor], number: int, tolerance: float) -> None:
    def check(label: str, own: torch.Tensor, expected: torch.Tensor, tolerance: float = tolerance) -> None:
        assert own.shape == expected.shape, f"silently wrong: step {number}, the shape of {label}"
        error = (own - expected).norm() / (expected.norm() + 1e-3 * tolerance)
        assert error <= tolerance, f"silently wrong: step {number}, {label} is off by {error:.2g} of its size"

    if got.loss is not None and want.loss is not None:
        check("the loss", got.loss, want.loss, tolerance / 10)
    for name, weight in got.weights.items():
        own, expected = (
            torch.zeros_like(weight) if g is None else g for g in (got.gradients[name], want.gradients[name])
        )
        check(f"the gradient of {name}", own, expected)
    for name, weight in got.weights.items():
        # What training has changed is small beside the weight, and would hide in it.
        check(f"the change of {name}", weight - initial[name], want.weights[name] - initial[name], tolerance * 3)
