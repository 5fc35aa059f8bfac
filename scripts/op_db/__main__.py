"""Run torch's operator samples on gloo ranks, and write a journal that `python -m scripts.sweep compare` reads.

python -m scripts.op_db stock.jsonl --stock
python -m scripts.op_db patched.jsonl
python -m scripts.sweep compare stock.jsonl patched.jsonl

The lanes:
  values     results, gradients and every input afterwards, with placements and collectives; a random op must run
  inference  the same in inference mode, where composite ops reach DTensor whole
  outside    the same on a mesh that leaves out one rank, which must get through too
  errors     torch's invalid samples, which must raise, and with no more collectives than on stock
"""

import argparse
import importlib
import itertools
import os
import sys
import warnings
from pathlib import Path

from scripts.sweep import journal

MESHES_OF_LANE: dict[str, list[tuple[int, ...]]] = {
    "values": [(2,), (3,), (2, 2)],
    "inference": [(2,)],
    "outside": [(3,)],
    "errors": [(2,)],
}


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m scripts.op_db", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path, help="a JSON-lines file; an unfinished one is resumed")
    parser.add_argument("--ops", nargs="+", metavar="OP", help="only these entries of op_db")
    parser.add_argument("--lanes", nargs="+", choices=MESHES_OF_LANE, default=list(MESHES_OF_LANE))
    parser.add_argument("--stock", action="store_true", help="do not import dtensor_fixes")
    parser.add_argument("--cases", type=int, default=3, help="for each op, lane and mesh (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compiled", action="store_true", help="call each op through torch.compile")
    options = parser.parse_args()

    os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME=os.environ.get("GLOO_SOCKET_IFNAME", "lo"))
    warnings.simplefilter("ignore")
    if not options.stock:
        importlib.import_module("dtensor_fixes")
    import torch

    from scripts.op_db.cases import OPS, Case
    from scripts.sweep.workers import SLOW_CPU_LIMIT_S, Workers

    if unknown := sorted(set(options.ops or ()) - set(OPS)):
        parser.error(f"op_db has no comparable entry named {', '.join(unknown)}")
    settings = {"torch": torch.__version__, **{key: value for key, value in vars(options).items() if key != "results"}}
    try:
        records = journal.resume(options.results, settings)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    setups = [(lane, mesh) for lane in options.lanes for mesh in MESHES_OF_LANE[lane]]
    cases = itertools.product(options.ops or OPS, setups, range(options.cases))
    with Workers("gloo") as workers:
        for number, (op, (lane, mesh), index) in enumerate(cases):
            if number not in records:
                case = Case(op, index, mesh, options.seed, options.compiled, lane)
                outcome = workers.run_task(case.judge, "gloo", mesh, False, SLOW_CPU_LIMIT_S)
                records[number] = {"number": number, **outcome._asdict(), "program": str(case)}
                journal.append(options.results, records[number])
    print(journal.counts(records))
    return int(any(record["verdict"] == "wrong" for record in records.values()))


if __name__ == "__main__":
    sys.exit(main())
