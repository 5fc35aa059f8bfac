import subprocess
import sys

import pytest

import dtensor_fixes
from scripts.sweep import journal
from scripts.sweep.__main__ import main
from scripts.sweep.draw import draw_program
from scripts.sweep.program import Input, Program, Step
from scripts.sweep.shrink import shrink
from scripts.sweep.workers import Workers
from tests.programs import REPOSITORY
from tests.releases import TORCH, needs_torch

BACKEND = "local" if TORCH >= (2, 11) else "gloo"
FILL = Step("(x * 3).fill_(2)")


def sweep(*arguments):
    command = [sys.executable, "-m", "scripts.sweep", *map(str, arguments)]
    return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)


@needs_torch("2.11", "LocalTensorMode cannot run these programs, and gloo costs too much")
def test_a_short_run_is_right_and_resumes_after_a_crash(tmp_path):
    results = tmp_path / "results.jsonl"
    run = sweep("run", results, "--programs", 40)
    assert run.returncode == 0, run.stdout + run.stderr
    complete = results.read_text()
    settings, records = journal.read(results)
    assert sum(record["verdict"] == "right" for record in records.values()) >= 25

    results.write_text(complete[:-20])
    assert journal.resume(results, settings) == {number: records[number] for number in range(39)}
    journal.append(results, records[39])
    assert results.read_text() == complete


def test_a_stock_fault_is_found_and_shrunk():
    start = Input((4, 3), "float32", ("Partial('sum')",))
    program = Program(0, (2,), False, "inference", start, (Step("x * 2"), FILL, Step("x.neg()")))
    with dtensor_fixes.disabled(), Workers(BACKEND) as stock:
        shrunk = shrink(program, lambda simpler: stock.run(simpler).verdict == "wrong")
    assert shrunk == Program(0, (2,), False, "forward", start, (FILL,))
    with Workers(BACKEND) as patched:
        assert patched.run(program).verdict == "right"
        crash = Step("x if type(x) is torch.Tensor else __import__('os')._exit(1)")
        assert patched.run(Program(0, (2,), False, "forward", start, (crash,)))[:2] == (
            "error",
            "a rank crashed or hung",
        )
        assert patched.run(shrunk).verdict == "right"


def test_programs_depend_on_seed_and_number_alone():
    assert draw_program(3, 5) == draw_program(3, 5) != draw_program(4, 5)


def write_run(path, stock, verdicts):
    journal.append(path, {"torch": "2.16.0", "stock": stock, "backend": "local", "seed": 0})
    for number, verdict in enumerate(verdicts):
        journal.append(path, {"number": number, "verdict": verdict, "detail": "", "program": "x = x"})
    return str(path)


def test_compare_counts_programs_that_only_stock_gets_right(tmp_path, capsys):
    stock = write_run(tmp_path / "stock", True, ["right", "right", "wrong", "right"])
    patched = write_run(tmp_path / "patched", False, ["wrong", "error", "error", "right"])
    assert main(["compare", stock, patched]) == 1
    assert "regressions: 2" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        main(["compare", patched, stock])
    assert "stock and then patched" in capsys.readouterr().err


def test_a_run_with_other_settings_is_not_resumed(tmp_path):
    write_run(tmp_path / "run", True, ["right"])
    with pytest.raises(ValueError, match="Name another file"):
        journal.resume(tmp_path / "run", {"seed": 1})
