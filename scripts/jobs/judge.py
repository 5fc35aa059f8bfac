"""Runs a job in one process, and then on fresh ranks, each of which compares what it has with that run."""

import contextlib
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch

import dtensor_fixes
from dtensor_fixes.comparing import comparison
from dtensor_fixes.comparing.runs import Run
from dtensor_fixes.reproducers.harness import RankFailure, isolated
from scripts.jobs.job import Job, simpler_jobs
from scripts.jobs.resuming import resumed
from scripts.jobs.training import OneProcess, OnMesh, Step, weights_of

STEPS = 3


class Outcome(NamedTuple):
    verdict: str  # "right", "wrong", "error" or "hang"
    detail: str = ""
    traceback: str = ""
    # What `dtensor-fixes compare` makes of a recorded job that ran to its end: "agree", "differ" or "incomplete".
    comparison: str = ""
    first_difference: str = ""


def judge(job: Job, is_recorded: bool = False) -> Outcome:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        isolated()(_train_alone)(job, folder, is_recorded)
        try:
            isolated(gloo=job.ranks)(_train_and_compare)(job, folder, is_recorded)
            outcome = Outcome("right")
        except RankFailure as failure:
            if not failure.summary.startswith("silently wrong"):
                is_hang = failure.summary.startswith("hung") or "Timed out" in failure.summary
                return Outcome("hang" if is_hang else "error", failure.summary, str(failure))
            outcome = Outcome("wrong", failure.summary)
        return _with_comparison(outcome, folder) if is_recorded else outcome


def shrink(job: Job, outcome: Outcome) -> Job:
    """A job that fails in the same way, and that does not once any one feature is taken away."""

    def fails_alike(simpler: Job) -> bool:
        other = judge(simpler)
        is_same_error = outcome.verdict != "error" or other.detail[:40] == outcome.detail[:40]
        return other.verdict == outcome.verdict and is_same_error

    while simpler := next(filter(fails_alike, simpler_jobs(job)), None):
        job = simpler
    return job


def _train_alone(job: Job, folder: Path, is_recorded: bool) -> None:
    alone = OneProcess(job)
    initial = weights_of([alone.model])
    with dtensor_fixes.record(folder / "alone", STEPS) if is_recorded else contextlib.nullcontext():
        steps = [tuple(alone.step(number)) for number in range(STEPS)]
    torch.save((initial, steps), folder / "expected.pt")


def _train_and_compare(job: Job, folder: Path, is_recorded: bool) -> None:
    initial, expected = torch.load(folder / "expected.pt")
    parallel = OnMesh(job, job.degrees)
    steps: list[Step] = []

    def train(name: str, count: int) -> None:
        with dtensor_fixes.record(folder / name, count) if is_recorded else contextlib.nullcontext():
            for _ in range(count):
                steps.append(parallel.step(len(steps)))

    try:
        if job.resumed_degrees is None:
            train("mesh", STEPS)
        else:
            train("mesh", STEPS - 1)
            parallel = resumed(parallel, job.resumed_degrees)
            train("resumed", 1)
        torch.distributed.barrier()  # The first rank to find a fault ends the others, which may still be recording.
    finally:
        # A job that is wrong in one step and raises in a later one counts as wrong.
        for number, got in enumerate(steps):
            # bfloat16 has eight bits, and the ranks round other partial sums than one process does.
            compare(got, Step(*expected[number]), initial, number, 0.1 if job.mixed_precision else 1e-3)


def _with_comparison(outcome: Outcome, folder: Path) -> Outcome:
    alone = Run(str(folder / "alone"))
    for recording in (folder / "mesh", folder / "resumed"):
        if not any(recording.glob("*")):
            continue
        result = comparison.compare(alone, Run(str(recording)))
        if not result.agrees:
            first = [*result.differences, *result.not_compared][0]
            return outcome._replace(
                comparison="differ" if result.differences else "incomplete", first_difference=str(first)
            )
    return outcome._replace(comparison="agree")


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
