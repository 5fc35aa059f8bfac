import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from dtensor_fixes._process import CATALOG
from dtensor_fixes.export.verify import mirror
from tests.programs import PACKAGE_ROOT, environment, run_command

REPRODUCER = """
import os, pathlib, signal, time
from dtensor_fixes.reproducers.harness import isolated

@isolated(gloo=2)
def reproduce():
    pathlib.Path({folder!r}, f"{{os.getpid()}}.pid").touch()
    {body}
"""


@pytest.fixture
def project(tmp_path):
    """A copy of the project in which one reproducer hangs and one crashes."""
    shutil.copytree(PACKAGE_ROOT / "dtensor_fixes", tmp_path / "dtensor_fixes")
    bodies = {
        "sizes/copy_overlap": "time.sleep(600)",
        "partials/mixed_partials": "os.kill(os.getpid(), signal.SIGSEGV)",
    }
    for name, body in bodies.items():
        text = REPRODUCER.format(folder=str(tmp_path), body=body)
        (tmp_path / f"dtensor_fixes/fixes/{name}/reproduce.py").write_text(text)
    return tmp_path


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_running(pid_file):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid_file.stem], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def test_a_hang_and_a_crash_are_failures_and_leave_no_process(project):
    result = run_command("check", "--json", "--timeout", "5", "copy-overlap", "mixed-partials", cwd=project, status=1)
    details = [row["patched"]["detail"] for row in json.loads(result.stdout)["fixes"]]
    assert details == ["hung for 5 seconds", "crashed with SIGSEGV"]
    assert list(project.glob("*.pid")) and not any(map(is_running, project.glob("*.pid")))


def test_ctrl_c_leaves_no_process(project):
    command = [sys.executable, "-m", "dtensor_fixes", "check", "copy-overlap"]

    def allow_ctrl_c():  # A shell has its background jobs ignore it.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    options = {"cwd": project, "env": environment(), "stderr": subprocess.PIPE, "preexec_fn": allow_ctrl_c}
    with subprocess.Popen(command, text=True, **options) as process:
        wait_until(lambda: len(list(project.glob("*.pid"))) == 4)
        os.kill(process.pid, signal.SIGINT)
        assert process.stderr.read().splitlines()[1:] == ["dtensor-fixes check: interrupted"]
        assert process.wait() == 130
    wait_until(lambda: not any(map(is_running, project.glob("*.pid"))))


def test_the_table_shows_a_disabled_fix_failing():
    result = run_command("check", "mixed-partials", DTENSOR_FIXES_DISABLE="all", status=1)
    [row] = [line for line in result.stdout.splitlines() if line.startswith("  mixed-partials")]
    assert row.count("failed: accepted an invalid request") == 2


def test_the_table_is_by_area_and_folds_what_is_not_needed():
    fixes = [fix for fix in CATALOG if fix.library == "torch"]
    unneeded = next(fix.id for fix in fixes if not fix.affected.include(torch.__version__))
    lines = run_command("check", "data-assignment", unneeded, "mixed-partials").stdout.splitlines()
    assert [line.split()[0] for line in lines[3:8]] == ["FIX", "partials", "mixed-partials", "views", "data-assignment"]
    assert lines[8:] == ["", f"Not needed by the installed release: {unneeded}"]


def test_a_misspelt_id():
    assert "did you mean 'copy-overlap'?" in run_command("check", "copy-overlab", status=2).stderr


def test_an_unrecognized_fix_is_tried_forced(tmp_path):
    target = Path("torch/_dynamo/backends/common.py")
    mirror(Path(torch.__file__).parents[1], tmp_path, [target])
    (tmp_path / target).write_text(re.sub(r"(__call__\(\s*self,)", r"\1 /,", (tmp_path / target).read_text()))
    result = run_command("check", "compiled-views", path=[tmp_path], status=1, PYTHONDONTWRITEBYTECODE="1")
    assert result.stdout.split()[-1] == "DTENSOR_FIXES_FORCE=compiled-views"
