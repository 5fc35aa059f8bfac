import json
import signal
import subprocess
import sys

import pytest

from tests.programs import environment, run, run_command

REPORT = """
import json, multiprocessing, sys

def is_patched():
    return "dtensor_fixes" in sys.modules

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(json.dumps([sys.argv[1:], is_patched(), pool.apply(is_patched), sys.flags.optimize]))
    sys.exit(7)
"""
ARGUMENTS = ["--help", "-m", "two words", "--", "--json"]


@pytest.mark.parametrize("program", [["report.py"], ["-m", "report"], ["--", "report.py"]], ids=" ".join)
def test_arguments_main_exit_status_and_spawned_children(tmp_path, program):
    (tmp_path / "report.py").write_text(REPORT)
    result = run("-O", "-m", "dtensor_fixes", "run", *program, *ARGUMENTS, cwd=tmp_path, status=7)
    assert json.loads(result.stdout) == [ARGUMENTS, True, True, 1]


def test_a_signal_reaches_the_program(tmp_path):
    (tmp_path / "wait.py").write_text("import time; print(flush=True); time.sleep(600)")
    command = [sys.executable, "-m", "dtensor_fixes", "run", tmp_path / "wait.py"]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait() == -signal.SIGTERM


def test_the_users_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = True")
    (tmp_path / "job.py").write_text(
        "import sys; print(sys.modules['sitecustomize'].MINE, 'dtensor_fixes' in sys.modules)"
    )
    assert run_command("run", tmp_path / "job.py", path=[tmp_path]).stdout == "True True\n"


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([], "name what to run"),
        (["-m"], "name what to run"),
        (["absent.py"], "no file"),
        (["-u", "x"], "options first"),
    ],
)
def test_bad_input(arguments, message):
    assert message in run_command("run", *arguments, status=2).stderr
