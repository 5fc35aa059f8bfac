"""The two ways in which `check` reaches GPUs, run on a CPU: the ranks of a torchrun job, and threads of one process."""

import json
import shutil
import sys
import threading

import pytest
import torch
import torch.distributed as dist
from torch._subclasses import FakeTensorMode

from dtensor_fixes.reproducers import devices, threads
from dtensor_fixes.reproducers.harness import Needs, NotApplicable, RankFailure, assert_same, isolated
from tests.programs import PACKAGE_ROOT, REPOSITORY, run, run_command

TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
TWO_RANKS = Needs(gloo=2, fake=0, rank=0, own_processes="", cpu_only="")

ONE_RANK_GOES_WRONG = """
import os, signal, time
import torch.distributed as dist
from dtensor_fixes.reproducers.harness import isolated

@isolated(gloo=2)
def reproduce():
    if dist.get_rank() == 1:
        {statement}
    {afterwards}
"""


def outcomes(result):
    """Fails to parse if more than one rank has printed."""
    rows = json.loads(result.stdout)["fixes"]
    return {row["id"]: (row["stock"]["outcome"], row["patched"]["outcome"], row["patched"]["detail"]) for row in rows}


def test_under_torchrun_the_job_goes_on_after_a_rank_has_gone_wrong(tmp_path):
    shutil.copytree(PACKAGE_ROOT / "dtensor_fixes", tmp_path / "dtensor_fixes")
    for name, statement, afterwards in [
        ("operators/eye_out", "raise ValueError('on one rank')", "dist.barrier()"),
        ("partials/lookup_mask", "os.kill(os.getpid(), signal.SIGSEGV)", "time.sleep(600)"),
        ("sizes/copy_overlap", "time.sleep(600)", "pass"),
    ]:
        text = ONE_RANK_GOES_WRONG.format(statement=statement, afterwards=afterwards)
        (tmp_path / f"dtensor_fixes/fixes/{name}/reproduce.py").write_text(text)
    expected = {
        "eye-out": ("failed", "failed", "ValueError: on one rank"),
        "lookup-mask": ("failed", "failed", "crashed with SIGSEGV"),
        "copy-overlap": ("failed", "failed", "hung for 10 seconds"),
        "mask-partial": ("skipped", "skipped", "needs 4 ranks, and the job has 2"),
        "mixed-partials": ("failed", "passed", ""),
        "gathered-view-writes": ("failed", "passed", ""),
    }
    check = ["-m", "dtensor_fixes", "check", "--json", "--timeout", "10", *expected]
    result = run(*TORCHRUN, *check, cwd=tmp_path, status=1, GLOO_SOCKET_IFNAME="lo")
    assert outcomes(result) == expected
    assert json.loads(result.stdout)["ranks"] == "torchrun"
    assert result.stderr.count("Checking 6 of 6 fixes") == 1


def test_ranks_that_were_started_differently_are_refused():
    code = (
        "import os, sys, dtensor_fixes.cli as cli; sys.exit(cli.main(['check', '--timeout', '1' + os.getenv('RANK')]))"
    )
    result = run(*TORCHRUN, "--no-python", sys.executable, "-c", code, status=1)
    assert "rank 0 has --timeout 10.0, but rank 1 has 11.0" in result.stderr


def test_ranks_as_threads_of_a_spawned_process():
    result = run_command("check", "--json", "--threads", "mask-partial", "pending-scalars", "loss-parallel-gradient")
    reason = "needs a process per rank: loss_parallel() acts on the whole process"
    assert outcomes(result) == {
        "mask-partial": ("failed", "passed", ""),
        "pending-scalars": ("failed", "passed", ""),  # Its ranks wait for each other in the store.
        "loss-parallel-gradient": ("skipped", "skipped", reason),
    }
    assert json.loads(result.stdout)["fixes"][0]["patched"]["effects"]


@isolated()
def test_threads_draw_the_numbers_that_processes_would():
    def draw():
        drawn[dist.get_rank()] = [torch.randn(3)]
        dist.barrier()
        drawn[dist.get_rank()].append(torch.randn(3))

    drawn, expected = {}, torch.stack([torch.randn(3), torch.randn(3)])
    threads.run_as_threads(draw, TWO_RANKS, "cpu")
    for rank in range(2):
        assert_same(torch.stack(drawn[rank]), expected)


@isolated()
def test_a_thread_that_has_finished_stays_until_the_others_have():
    def make_fake_tensor():
        for earlier in finished:
            earlier.join(timeout=1)
            assert earlier.is_alive()
        with FakeTensorMode():
            torch.ones(2)
        finished.append(threading.current_thread())

    finished = []
    threads.run_as_threads(make_fake_tensor, TWO_RANKS, "cpu")
    assert len(finished) == 2


@pytest.mark.parametrize("failing_rank", [0, 1])
def test_a_thread_that_fails_ends_one_that_waits_for_it(failing_rank):
    def fail_or_wait():
        if dist.get_rank() == failing_rank:
            raise ValueError("on one rank")
        dist.barrier()

    with pytest.raises(RankFailure, match=r"^ValueError: on one rank"):
        isolated()(threads.run_as_threads)(fail_or_wait, TWO_RANKS, "cpu")


def test_what_needs_a_cpu_is_skipped_on_a_gpu():
    with pytest.raises(NotApplicable, match="needs a CPU: it forks"):
        devices.skip_if_unsuited(TWO_RANKS._replace(cpu_only="it forks"), "cuda")


def test_pytest_with_threads_reports_a_pass_a_failure_and_skips(tmp_path):
    shutil.copy(REPOSITORY / "tests/conftest.py", tmp_path)
    (tmp_path / "test_sample.py").write_text("""
import pytest, torch.distributed as dist, dtensor_fixes
from dtensor_fixes.reproducers.harness import isolated

@pytest.mark.parametrize("backend", [lambda: "threaded", lambda: "gloo"], ids=["right", "wrong"])
@isolated(gloo=2)
def test_backend(backend):
    assert dist.get_backend() == backend()

@isolated(gloo=2)
def test_switching_fixes():
    dtensor_fixes.revert()

def test_plain():
    pass
""")
    output = run("-m", "pytest", "--threads", "-rA", path=[REPOSITORY], cwd=tmp_path, status=1).stdout
    assert "PASSED test_sample.py::test_backend[right]" in output
    assert "FAILED test_sample.py::test_backend[wrong]" in output and "assert 'threaded' == 'gloo'" in output
    assert "revert() acts on the whole process" in output
    assert "1 failed, 1 passed, 2 skipped" in output


@pytest.mark.parametrize("command, status", [(("dtensor_fixes", "check"), 2), (("pytest", "tests/cli"), 4)])
def test_cuda_without_a_gpu_is_an_error(command, status):
    result = run("-m", *command, "--device", "cuda", cwd=REPOSITORY, status=status, CUDA_VISIBLE_DEVICES="")
    assert "--device cuda needs a GPU" in result.stderr and "Traceback" not in result.stderr
