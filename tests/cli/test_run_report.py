import json
import signal
import subprocess
import sys

import pytest

from tests.programs import REPOSITORY, environment, run, run_command

# It needs no torch, which keeps most of these tests quick.
NOTES = """
from dtensor_fixes.patching.effects import note_effect
note_effect("mean-loss", "an op", "a detail")
"""

TWO_RANKS = """
import sys, torch, torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate

def main(rank):
    dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    DTensor.from_local(torch.tensor([0.75]), mesh, [Partial()]).fill_(1)
    DTensor.from_local(torch.tensor([rank]), mesh, [Replicate()]).neg()
    dist.destroy_process_group()

torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
"""


def test_an_audit_of_forked_ranks_gates_the_exit_status(tmp_path):
    (tmp_path / "job.py").write_text(TWO_RANKS)
    result = run_command("run", "--audit", "audit.json", "job.py", cwd=tmp_path, status=3, GLOO_SOCKET_IFNAME="lo")
    report = json.loads((tmp_path / "audit.json").read_text())
    [finding], [effect] = report["findings"], [each for each in report["effects"] if each["id"] == "partial-in-place"]
    assert (finding["op"], finding["kind"], finding["ranks"]) == ("aten.neg.default", "ranks-disagree", [0, 1])
    assert finding["location"].endswith("job.py:10") and effect["location"].endswith("job.py:9")
    assert (report["checked"], report["job_status"]) == (2, 0)
    assert result.stderr.splitlines()[-1] == report["only"] and "partial-in-place" in report["only"]


def test_under_torchrun_the_findings_are_the_last_lines(tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    job = ["-m", "dtensor_fixes", "run", "--audit", "audit.json", REPOSITORY / "examples/audited_job.py"]
    result = run(*torchrun, *job, cwd=tmp_path, status=1, GLOO_SOCKET_IFNAME="lo", DTENSOR_FIXES_DISABLE="all")
    last = json.loads((tmp_path / "audit.json").read_text())["findings"][-1]
    *_, headline, _, detail, rule = result.stderr.splitlines()
    assert last["op"] in headline and detail.strip() == last["detail"] and set(rule) == {"="}


def test_a_clean_audit_says_what_it_cannot_see(tmp_path):
    result = run_command("run", "--audit", tmp_path / "audit.json", "-c", "pass")
    assert "It cannot see plain tensors" in result.stderr and "`dtensor-fixes compare`" in result.stderr


@pytest.mark.parametrize(
    "ending, status",
    [("", 0), ("1 / 0", 1), ("raise SystemExit(7)", 7), ("import os; os.kill(os.getpid(), 9)", -signal.SIGKILL)],
)
def test_the_report_is_written_however_the_job_ends(tmp_path, ending, status):
    (tmp_path / "job.py").write_text(NOTES + ending)
    result = run_command("run", "--report=report.json", "job.py", "--audit", "x", cwd=tmp_path, status=status)
    [effect] = json.loads((tmp_path / "report.json").read_text())["effects"]
    assert (effect["id"], effect["location"]) == ("mean-loss", f"{tmp_path / 'job.py'}:3")
    assert result.stderr.endswith("DTENSOR_FIXES_ONLY=mean-loss\n") and not (tmp_path / "x").exists()


def test_ranks_write_files_of_their_own(tmp_path):
    for rank in "01":
        result = run_command("run", "--report", "report.json", "-c", "pass", cwd=tmp_path, RANK=rank)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.json", "report.rank1.json"]
    assert result.stderr.endswith("DTENSOR_FIXES_ONLY=none\n")


def test_a_signal_reaches_the_job_and_the_report_follows(tmp_path):
    job = NOTES + "import time; print(flush=True); time.sleep(600)"
    command = [sys.executable, "-m", "dtensor_fixes", "run", "--report", tmp_path / "report.json", "-c", job]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert json.loads((tmp_path / "report.json").read_text())["effects"]


@pytest.mark.parametrize(
    "options, message",
    [
        (["--report", "absent/report.json"], "cannot write"),
        (["--audit", "."], "cannot write"),
        (["--audit"], "takes a FILE"),
        (["--audit", "a.json", "--audit-max-bytes", "lots"], "not a number of bytes"),
        (["--audit", "a.json", "--audit-max-bytes", "1e999"], "too large"),
        (["--audit-max-bytes", "1GB"], "without `--audit"),
        (["--reprot", "a.json"], "no option"),
    ],
)
def test_bad_options_are_refused_before_the_job_starts(tmp_path, options, message):
    (tmp_path / "job.py").write_text("print('started')")
    result = run_command("run", *options, "job.py", cwd=tmp_path, status=2)
    assert message in result.stderr and not result.stdout
