"""Compare drawn training jobs with the same jobs in one process.

python -m scripts.jobs run stock.jsonl --stock --no-shrink
python -m scripts.jobs run patched.jsonl
python -m scripts.jobs compare stock.jsonl patched.jsonl
"""

import argparse
import logging
import os
import sys
import warnings
from collections import Counter
from collections.abc import Sequence

from scripts.jobs.job import draw_job
from scripts.sweep import journal
from scripts.sweep.commands import make_parser, run_command

VERDICTS = ("right", "wrong", "error", "hang")
COMPILE_TIME_FACTOR = 4


def run(options: argparse.Namespace) -> int:
    """Run the jobs that the results file lacks. Exit status 1 if any in it is silently wrong, hangs or is misjudged."""
    os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
    if options.stock:
        os.environ["DTENSOR_FIXES_DISABLE"] = "all"
    warnings.simplefilter("ignore")
    import torch

    from dtensor_fixes.reproducers import harness
    from scripts.jobs.judge import judge, shrink

    logging.disable(logging.WARNING)
    harness.warm_up()
    records = journal.resume(
        options.results, {"torch": torch.__version__, "stock": options.stock, "seed": options.seed}
    )
    for number in (number for number in range(options.jobs) if number not in records):
        job = draw_job(options.seed, number)
        harness.TIME_LIMIT_SECONDS = options.timeout * (COMPILE_TIME_FACTOR if job.compile else 1)
        outcome = judge(job, options.record)
        if outcome.verdict != "right":
            smallest = shrink(job, outcome) if options.shrink else job
            print(f"# job {number}: {outcome.verdict}, {outcome.detail}\n{smallest}\n", flush=True)
        records[number] = {"number": number, **outcome._asdict(), "job": str(job)}
        journal.append(options.results, records[number])
    print(_counts(records))
    misjudged = _misjudged_by_compare(records)
    if options.record:
        print(f"misjudged by `dtensor-fixes compare`: {misjudged or 'none'}")
    return int(bool(misjudged) or any(record["verdict"] in ("wrong", "hang") for record in records.values()))


def _misjudged_by_compare(records: dict[int, journal.Record]) -> list[int]:
    expected = {"right": "agree", "wrong": "differ"}
    compared = (record for record in records.values() if record["comparison"])
    return [record["number"] for record in compared if record["comparison"] != expected[record["verdict"]]]


def compare(options: argparse.Namespace) -> int:
    """List the jobs that are worse patched than on stock. Exit status 1 if there are any."""
    stock, patched = journal.read_pair(options.stock, options.patched)
    regressions = 0
    for number in sorted(stock.keys() & patched.keys()):
        before, after = stock[number]["verdict"], patched[number]["verdict"]
        if (before == "right" and after != "right") or (before == "error" and after in ("wrong", "hang")):
            print(f"# job {number}: {before} on stock, {after} patched\n{patched[number]['job']}\n")
            regressions += 1
    print(f"stock:   {_counts(stock)}\npatched: {_counts(patched)}\nregressions: {regressions}")
    return int(bool(regressions))


def _counts(records: dict[int, journal.Record]) -> str:
    found = Counter(record["verdict"] for record in records.values())
    return f"{len(records)} jobs: " + ", ".join(f"{found[verdict]} {verdict}" for verdict in VERDICTS)


def main(arguments: Sequence[str] | None = None) -> int:
    parser, command = make_parser("python -m scripts.jobs", __doc__, run, compare)
    command.add_argument("--stock", action="store_true", help="switch every fix off")
    command.add_argument("--record", action="store_true", help="also have `dtensor-fixes compare` judge each job")
    command.add_argument("--jobs", type=int, default=300, help="how many (default: %(default)s)")
    command.add_argument("--seed", type=int, default=0)
    command.add_argument(
        "--timeout",
        type=float,
        default=60,
        help=f"the seconds after which a job counts as hung; {COMPILE_TIME_FACTOR} times as many if it compiles",
    )
    command.add_argument("--no-shrink", dest="shrink", action="store_false", help="print failing jobs as drawn")
    return run_command(parser, arguments)


if __name__ == "__main__":
    sys.exit(main())
