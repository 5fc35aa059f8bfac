"""Checks that every rank of a job runs the same torch with the same fixes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dtensor_fixes._process import PATCHER
from dtensor_fixes.patching.record import State

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


def verify_ranks(group: ProcessGroup | None = None) -> None:
    """Raises `RuntimeError` on every rank of `group` if they differ in torch version or in the fixes in force.

    This is a collective: every rank of the group must call it. Some fixes change which collectives run, so a
    mismatch would otherwise show as a hang. It uses no accelerator, so the ranks need not have chosen theirs yet.
    """
    import torch
    import torch.distributed as dist

    from dtensor_fixes.patching.own_code import source_digest

    if not dist.is_available() or not dist.is_initialized():
        raise RuntimeError("verify_ranks() needs a process group: call torch.distributed.init_process_group() first")
    if dist.get_rank(group) < 0:
        return  # As with torch's collectives, a rank outside the group takes no part.
    # A pending fix counts: it lands before its target can run, and ranks need not import the same modules.
    in_force = [status.id for status in PATCHER.status() if status.state in (State.APPLIED, State.PENDING)]
    versions = f"{torch.__version__}/{source_digest()[:8]}"
    group, report = group or dist.group.WORLD, " ".join([versions, *in_force])
    compare = _compare_on_cpu if torch.device("cpu") in group._device_types else _compare_in_store
    differences = compare(report, group)
    if differences:
        raise RuntimeError(
            f"the ranks of this job differ: {differences}. Install the same packages and set the same "
            "DTENSOR_FIXES_* variables on every rank; `dtensor-fixes status` gives each fix's state with the reason."
        )


def _compare_in_store(report: str, group: ProcessGroup) -> str:
    """The group's first rank compares. Every key is deleted by its one reader, so the next call finds none."""
    import torch.distributed as dist

    store = dist.PrefixStore("dtensor_fixes/verify_ranks", dist.distributed_c10d._get_process_group_store(group))

    def take(key: str) -> str:
        value = store.get(key)
        store.delete_key(key)
        return value.decode()

    ranks, me = dist.get_process_group_ranks(group), dist.get_rank()
    store.set(f"report/{me}", report)
    if me != ranks[0]:
        verdict = take(f"verdict/{me}")
        store.set(f"receipt/{me}", "")
        return verdict
    verdict = _describe_differences({rank: take(f"report/{rank}").split() for rank in ranks})
    for rank in ranks[1:]:
        store.set(f"verdict/{rank}", verdict)
    for rank in ranks[1:]:
        take(f"receipt/{rank}")  # This rank may host the store, and is about to raise.
    return verdict


def _compare_on_cpu(report: str, group: ProcessGroup) -> str:
    """`all_gather_object` would need numpy, which torch does not depend on."""
    import torch
    import torch.distributed as dist

    length = torch.tensor([len(report)], device="cpu")
    dist.all_reduce(length, dist.ReduceOp.MAX, group)
    mine = torch.tensor(list(report.ljust(int(length)).encode("ascii")), dtype=torch.uint8, device="cpu")
    gathered = [mine.clone() for _ in range(dist.get_world_size(group))]
    dist.all_gather(gathered, mine, group)
    reports = [bytes(tensor.tolist()).decode("ascii").split() for tensor in gathered]
    return _describe_differences(dict(zip(dist.get_process_group_ranks(group), reports)))


def _describe_differences(reports: dict[int, list[str]]) -> str:
    """Each report is a rank's "torch version/source digest" followed by the ids of its fixes."""
    differences = []
    for position, label in enumerate(["torch", "dtensor-fixes with source digest"]):
        ranks_with: dict[str, list[int]] = {}
        for rank, report in reports.items():
            ranks_with.setdefault(report[0].split("/")[position], []).append(rank)
        if len(ranks_with) > 1:
            differences += [f"{label} {version} on {_name_ranks(ranks)}" for version, ranks in ranks_with.items()]
    missing_from: dict[tuple[int, ...], list[str]] = {}
    for fix_id in sorted({fix_id for report in reports.values() for fix_id in report[1:]}):
        if without := tuple(rank for rank, report in reports.items() if fix_id not in report):
            missing_from.setdefault(without, []).append(fix_id)
    for without, ids in missing_from.items():
        others = sorted(reports.keys() - set(without))
        differences.append(f"{', '.join(ids)} in force on {_name_ranks(others)} but not on {_name_ranks(without)}")
    return "; ".join(differences)


def _name_ranks(ranks: Sequence[int]) -> str:
    """Such as "rank 3" or "ranks 0-511, 640"."""
    runs: list[list[int]] = []
    for rank in sorted(ranks):
        if runs and runs[-1][-1] == rank - 1:
            runs[-1].append(rank)
        else:
            runs.append([rank])
    names = [f"{run[0]}-{run[-1]}" if len(run) > 3 else ", ".join(map(str, run)) for run in runs]
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(names)}"
