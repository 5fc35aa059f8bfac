"""Runs Python programs in new interpreters, for what depends on the order of imports or on the environment."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import dtensor_fixes

REPOSITORY = Path(__file__).parents[1]
PACKAGE_ROOT = Path(dtensor_fixes.__file__).parents[1]


def environment(path=(), **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("DTENSOR_FIXES_")}
    inherited.pop("RANK", None)
    return {**inherited, "PYTHONPATH": os.pathsep.join(map(str, [*path, PACKAGE_ROOT])), **variables}


def run(*arguments, path=(), status=0, cwd=None, **variables):
    command = [sys.executable, *map(str, arguments)]
    env = environment(path, **variables)
    result = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=1200)
    assert status is None or result.returncode == status, f"{result.stdout}\n{result.stderr}"
    return result


def run_code(*parts, **options):
    return run("-c", "\n".join(map(textwrap.dedent, parts)), **options)


def run_command(*arguments, **options):
    return run("-m", "dtensor_fixes", *arguments, **options)


def our_messages(result):
    return re.findall(r"^dtensor-fixes.*(?:\n(?:  |Run `).*)*", result.stderr, flags=re.M)
