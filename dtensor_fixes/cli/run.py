"""Start a Python program, and the Python processes that it starts, patched.

This process becomes the program, so its signals and exit status are the program's own. The fixes come in through a
`sitecustomize` on `PYTHONPATH`, which children inherit however they are started.
"""

import argparse
import os
import sys
from pathlib import Path

from dtensor_fixes.cli.common import UsageError

_BOOTSTRAP = Path(__file__).parent / "bootstrap"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (SCRIPT | -m MODULE) [ARGS ...]"


def main(args: argparse.Namespace) -> int:
    program = args.program[1:] if args.program[:1] == ["--"] else args.program
    if program in ([], ["-m"]):
        raise UsageError("name what to run: `run script.py ARGS` or `run -m module ARGS`")
    if sys.flags.ignore_environment or sys.flags.no_site:
        raise UsageError("Python's -E, -I and -S would leave the program unpatched; start it without them")
    if program[0].startswith("-") and not program[0].startswith(("-m", "-c")):
        raise UsageError(f"give Python's options first: `python {program[0]} -m dtensor_fixes run ...`")
    if not program[0].startswith("-") and not os.path.exists(program[0]):
        raise UsageError(f"there is no file {program[0]!r}; to run a module, use `run -m MODULE`")
    os.execve(sys.executable, [sys.executable, *_interpreter_options(), *program], _environment())


def _interpreter_options() -> list[str]:
    """The options that this Python was started with, such as the `-u` that torchrun passes."""
    options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
    if options and options[-1].startswith("-") and options[-1].endswith(("m", "c")):
        options[-1] = options[-1][:-1]  # "-m", or "-um"
    return [option for option in options if option != "-"]


def _environment() -> dict[str, str]:
    paths = [str(_BOOTSTRAP), *filter(None, [os.environ.get("PYTHONPATH")])]
    checkout = Path(__file__).resolve().parents[2]
    if checkout == Path(sys.path[0]).resolve():
        paths.append(str(checkout))  # Found only through the working directory, which start-up does not search.
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
