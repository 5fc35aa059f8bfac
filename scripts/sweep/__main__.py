"""Compare random DTensor programs with the same programs on plain tensors.

python -m scripts.sweep run stock.jsonl --stock
python -m scripts.sweep run patched.jsonl
python -m scripts.sweep compare stock.jsonl patched.jsonl
python -m scripts.sweep run confirmed.jsonl --stock --backend gloo --wrong-in stock.jsonl
"""

import argparse
import importlib.util
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from scripts.sweep import journal
from scripts.sweep.commands import make_parser, run_command
from scripts.sweep.regressions import REDUCED_EARLIER, describe_change, regression


def run(options: argparse.Namespace) -> int:
    """Run the programs that the results file lacks. Exit status 1 if any result in it is silently wrong."""
    os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME=os.environ.get("GLOO_SOCKET_IFNAME", "lo"))
    warnings.simplefilter("ignore")
    if not options.stock:
        importlib.import_module("dtensor_fixes")
    import torch
    import torch._dynamo  # once, and not in each worker

    from scripts.sweep.draw import draw_program
    from scripts.sweep.shrink import shrink
    from scripts.sweep.workers import Workers

    has_local_tensors = importlib.util.find_spec("torch.distributed._local_tensor") is not None
    backend = options.backend or ("local" if has_local_tensors else "gloo")
    if backend == "local" and not has_local_tensors:
        raise ValueError(f"torch {torch.__version__} has no LocalTensorMode. Use --backend gloo.")
    seed, numbers = options.seed, list(range(options.programs))
    if options.wrong_in:
        earlier, findings = journal.read(options.wrong_in)
        seed, numbers = earlier["seed"], _numbers_with("wrong", findings)
    settings = {"torch": torch.__version__, "stock": options.stock, "backend": backend, "seed": seed}
    settings["keep_caches"] = options.keep_caches
    records = journal.resume(options.results, settings)

    with Workers(backend, options.keep_caches) as workers:
        for number in (number for number in numbers if number not in records):
            program = draw_program(seed, number)
            outcome = workers.run(program)
            if outcome.verdict == "wrong" and options.shrink:
                program = shrink(program, lambda simpler: workers.run(simpler).verdict == "wrong")
                print(f"# program {number}: {workers.run(program).detail}\n{program}\n", flush=True)
            records[number] = {"number": number, **outcome._asdict(), "program": str(program)}
            journal.append(options.results, records[number])
    print(journal.counts(records))
    return int(bool(_numbers_with("wrong", records)))


def compare(options: argparse.Namespace) -> int:
    """List the programs that are right stock and worse patched. Exit status 1 if there are any."""
    stock, patched = journal.read_pair(options.stock, options.patched)
    regressions = 0
    for number in sorted(stock.keys() & patched.keys()):
        if kind := regression(stock[number], patched[number]):
            change = describe_change(stock[number], patched[number])
            print(f"# program {number}: {kind}, {change}\n{patched[number]['program']}\n")
            regressions += kind != REDUCED_EARLIER
    print(f"stock:   {journal.counts(stock)}\npatched: {journal.counts(patched)}\nregressions: {regressions}")
    return int(bool(regressions))


def _numbers_with(verdict: str, records: dict[int, journal.Record]) -> list[int]:
    return [number for number, record in records.items() if record["verdict"] == verdict]


def main(arguments: Sequence[str] | None = None) -> int:
    parser, command = make_parser("python -m scripts.sweep", __doc__, run, compare)
    command.add_argument("--stock", action="store_true", help="do not import dtensor_fixes")
    command.add_argument("--programs", type=int, default=5000, help="how many (default: %(default)s)")
    command.add_argument("--seed", type=int, default=0)
    command.add_argument("--backend", choices=("local", "gloo"), help="default: local, where torch has LocalTensorMode")
    command.add_argument("--wrong-in", type=Path, metavar="RESULTS", help="run only the wrong programs of another run")
    command.add_argument("--keep-caches", action="store_true", help="let each program meet the plans of earlier ones")
    command.add_argument("--no-shrink", dest="shrink", action="store_false", help="record wrong programs as drawn")
    return run_command(parser, arguments)


if __name__ == "__main__":
    sys.exit(main())
