"""The command line that the sweep and the drawn jobs share: `run` writes a file of results, and `compare` reads two."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

Command = Callable[[argparse.Namespace], int]


def make_parser(
    program: str, description: str | None, run: Command, compare: Command
) -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    """The parser, and that of `run`, to which the caller adds its own options."""
    parser = argparse.ArgumentParser(
        program, description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)

    run_parser = commands.add_parser("run", help=run.__doc__)
    run_parser.set_defaults(command=run)
    run_parser.add_argument("results", type=Path, help="a JSON-lines file; an unfinished one is resumed")

    compare_parser = commands.add_parser("compare", help=compare.__doc__)
    compare_parser.set_defaults(command=compare)
    compare_parser.add_argument("stock", type=Path)
    compare_parser.add_argument("patched", type=Path)
    return parser, run_parser


def run_command(parser: argparse.ArgumentParser, arguments: Sequence[str] | None) -> int:
    options = parser.parse_args(arguments)
    try:
        return options.command(options)
    except (OSError, ValueError) as error:
        parser.error(str(error))
