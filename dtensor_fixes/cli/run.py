"""Start a Python program, and the Python processes that it starts, patched.

This process becomes the program, so its signals and exit status are the program's own. The fixes come in through a
`sitecustomize` on `PYTHONPATH`, which children inherit however they are started. For a report or a recording, this
process stays instead, passes signals on, and ends as the program did.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dtensor_fixes._journal import AUDIT, FOLDER, RECORD
from dtensor_fixes.auditing.limits import DEFAULT_MAX_BYTES, parse_bytes
from dtensor_fixes.cli.common import UsageError
from dtensor_fixes.cli.job_report import JobReport, refuse_unwritable
from dtensor_fixes.comparing import DEFAULT_STEPS
from dtensor_fixes.comparing.folder import BadRecording, prepare_folder, rank_files
from dtensor_fixes.patching.log import current_rank

_BOOTSTRAP = Path(__file__).parent / "bootstrap"
_STATUS_FOR_FINDINGS = 3
_OPTIONS = {
    "--report": ("FILE", "write what the fixes changed, as JSON"),
    "--audit": ("FILE", "check the job's DTensor ops against full tensors too; findings make the exit status 3"),
    "--audit-max-bytes": ("SIZE", "leave an op unchecked if that would gather more (default: 256MiB)"),
    "--record": ("DIR", "note each parameter, gradient and update of the first optimizer steps, for `compare`"),
    "--record-steps": ("NUMBER", f"how many steps to record (default: {DEFAULT_STEPS})"),
    "--same-init": (None, "overwrite the parameters, before the first forward pass, alike for every sharding"),
}
# Options that mean nothing without another.
_NEEDS = {"--audit-max-bytes": "--audit", "--record-steps": "--record", "--same-init": "--record"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGS ...]"
    for option, (value, description) in _OPTIONS.items():
        if value is None:
            parser.add_argument(option, action="store_true", help=description)
        else:
            parser.add_argument(option, metavar=value, help=description)


def main(args: argparse.Namespace) -> int:
    options, program = _split_options(args.program)
    if program in ([], ["-m"]):
        raise UsageError("name what to run: `run script.py ARGS` or `run -m module ARGS`")
    if sys.flags.ignore_environment or sys.flags.no_site:
        raise UsageError("Python's -E, -I and -S would leave the program unpatched; start it without them")
    if program[0].startswith("--"):
        raise UsageError(f"there is no option {program[0]}; `run` takes {', '.join(_OPTIONS)}, and Python's go first")
    if program[0].startswith("-") and not program[0].startswith(("-m", "-c")):
        raise UsageError(f"give Python's options first: `python {program[0]} -m dtensor_fixes run ...`")
    if not program[0].startswith("-") and not os.path.exists(program[0]):
        raise UsageError(f"there is no file {program[0]!r}; to run a module, use `run -m MODULE`")
    command = [sys.executable, *_interpreter_options(), *program]
    if not options:
        os.execve(sys.executable, command, _environment())
    return _run_and_report(command, options)


def _split_options(words: list[str]) -> tuple[dict[str, str], list[str]]:
    """Our options, and the program with its own."""
    options, words = {}, list(words)
    while words and words[0].partition("=")[0] in _OPTIONS:
        option, has_value, value = words.pop(0).partition("=")
        placeholder = _OPTIONS[option][0]
        if placeholder is None:
            if has_value:
                raise UsageError(f"{option} takes no value")
        else:
            if not has_value and words:
                value = words.pop(0)
            if not value or value.startswith("-") or value.endswith(".py"):
                raise UsageError(
                    f"{option} takes a {placeholder}, before the program: `run {option} {placeholder} job.py`"
                )
        options[option] = value
    for option, needed in _NEEDS.items():
        if option in options and needed not in options:
            raise UsageError(f"{option} has no effect without `{needed} {_OPTIONS[needed][0]}`")
    return options, words[1:] if words[:1] == ["--"] else words


def _run_and_report(command: list[str], options: dict[str, str]) -> int:
    paths = {option: Path(options[option]).expanduser() for option in ("--report", "--audit") if option in options}
    for option, path in paths.items():
        refuse_unwritable(option, path)
    environment = _environment()
    if "--audit" in options:
        try:
            environment[AUDIT] = str(parse_bytes(options.get("--audit-max-bytes", DEFAULT_MAX_BYTES)))
        except ValueError as error:
            raise UsageError(f"--audit-max-bytes: {error}") from None
    if "--record" in options:
        environment[RECORD] = _record_settings(options)

    started = time.time()
    with tempfile.TemporaryDirectory(prefix="dtensor-fixes-", ignore_cleanup_errors=True) as folder:
        if paths:
            environment[FOLDER] = folder
        status = _wait_for(command, environment)
        report = JobReport(Path(folder), is_audited="--audit" in options)
    if "--record" in options and current_rank() == 0:
        sys.stderr.write(_describe_recording(options["--record"]) + "\n")
    if paths:
        written = [report.write(path, status) for path in dict.fromkeys(paths.values())]
        sys.stderr.write(report.format(written) + "\n")
        if report.findings and status == 0:
            report.tell_torchrun(written, started)
    sys.stderr.flush()
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    return status or (_STATUS_FOR_FINDINGS if report.findings else 0)


def _record_settings(options: dict[str, str]) -> str:
    steps = options.get("--record-steps", str(DEFAULT_STEPS))
    if not steps.isdecimal() or int(steps) < 1:
        raise UsageError(f"--record-steps takes a positive whole number, not {steps!r}")
    try:
        folder = prepare_folder(options["--record"])
    except BadRecording as error:
        raise UsageError(str(error)) from None
    return json.dumps([str(folder), int(steps), "--same-init" in options])


def _describe_recording(folder: str) -> str:
    if rank_files(Path(folder).expanduser()):
        return f"dtensor-fixes: recorded in {folder}"
    return f"dtensor-fixes: nothing was recorded in {folder}, because no torch.optim optimizer made a step"


def _wait_for(command: list[str], environment: dict[str, str]) -> int:
    """The handlers stay, so that a launcher which ends the other ranks when one has failed costs no report."""
    job = subprocess.Popen(command, env=environment, close_fds=False)

    def pass_on(number: int, frame: object) -> None:
        if number != signal.SIGINT or not sys.stdin or not sys.stdin.isatty():  # A terminal tells the job itself.
            job.send_signal(number)

    for name in ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2"):
        signal.signal(getattr(signal, name), pass_on)
    return job.wait()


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
