import json

import pytest
import torch

from dtensor_fixes.reproducers.harness import isolated
from scripts.jobs.job import OPTIMIZERS, SCHEDULES, Degrees, Job, draw_job, simpler_jobs
from scripts.jobs.judge import compare
from scripts.jobs.training import OneProcess, weights_of
from tests.programs import REPOSITORY, run


def test_the_draws_are_seeded_and_cover_every_feature():
    jobs = [draw_job(0, number) for number in range(300)]
    assert jobs[:20] == [draw_job(0, number) for number in range(20)] != [draw_job(1, number) for number in range(20)]
    assert {feature for job in jobs for feature in job.features} == set(vars(Job()))
    assert {job.schedule for job in jobs} == {None, *SCHEDULES} and {job.optimizer for job in jobs} == set(OPTIMIZERS)
    assert {job.ranks for job in jobs} == {2, 3, 4, 6}


def test_a_simpler_job_has_one_feature_less_or_fewer_ranks():
    job = Job(Degrees(shard=2, tp=2), sequence_parallel=True)
    assert set(simpler_jobs(job)) == {Job(Degrees(shard=2, tp=2)), Job(Degrees(tp=2), sequence_parallel=True)}


@pytest.mark.parametrize("fault", [lambda gradient: None, lambda gradient: gradient * 2, torch.flipud])
@isolated()
def test_a_wrong_gradient_shows_at_the_tolerance_of_bfloat16(fault):
    alone = OneProcess(Job())
    initial, want = weights_of([alone.model]), alone.step(0)
    got = want._replace(gradients={**want.gradients, "head.weight": fault(want.gradients["head.weight"])})
    compare(want, want, initial, 0, tolerance=0.1)
    with pytest.raises(AssertionError, match=r"silently wrong: step 0, the gradient of head\.weight"):
        compare(got, want, initial, 0, tolerance=0.1)


def test_the_first_jobs_are_right(tmp_path):
    run("-m", "scripts.jobs", "run", tmp_path / "jobs.jsonl", "--jobs", 7, "--record", "--no-shrink", cwd=REPOSITORY)
    _, *records = map(json.loads, (tmp_path / "jobs.jsonl").read_text().splitlines())
    assert [(record["verdict"], record["comparison"]) for record in records] == [("right", "agree")] * 7, records
