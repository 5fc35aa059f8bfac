"""The `dtensor-fixes` command. Each module here has `add_arguments(parser)` and `main(args)` for one subcommand."""

import argparse
import signal
import sys
from collections.abc import Sequence

import dtensor_fixes
from dtensor_fixes.cli import check, compare, export, run, status
from dtensor_fixes.cli.common import JobFailure, UsageError

__all__ = ["main"]

_COMMANDS = {"status": status, "check": check, "run": run, "compare": compare, "export": export}


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="dtensor-fixes", description="Shows, proves and exports the fixes.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {dtensor_fixes.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        summary = (command.__doc__ or "").partition("\n")[0]
        command.add_arguments(subparsers.add_parser(name, help=summary, description=summary))
    if argv[:1] == ["run"] and argv[1:2] not in (["-h"], ["--help"]):
        # What follows belongs to the user's program, and argparse would take options or a `--` out of it.
        args = argparse.Namespace(command="run", program=argv[1:])
    else:
        args = parser.parse_args(argv)
    try:
        return _COMMANDS[args.command].main(args)
    except (UsageError, JobFailure, dtensor_fixes.PatchError) as error:
        print(f"dtensor-fixes {args.command}: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print(f"dtensor-fixes {args.command}: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
