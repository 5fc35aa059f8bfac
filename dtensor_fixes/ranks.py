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
    mismatch would otherwise show as a hang.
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
    reports = [text.split() for text in _all_gather_text(" ".join([versions, *in_force]), group)]
    ranks = dist.get_process_group_ranks(group or dist.group.WORLD)
    differences = _describe_differences(dict(zip(ranks, reports)))
    if differences:
        raise RuntimeError(
            f"the ranks of this job differ: {'; '.join(differences)}. Install the same packages and set the same "
            "DTENSOR_FIXES_* variables on every rank; `dtensor-fixes status` gives each fix's state with the reason."
        )


def _all_gather_text(text: str, group: ProcessGroup | None) -> list[str]:
    """`all_gather_object` would need numpy, which torch does not depend on."""
    import torch
    import torch.distributed as dist

    device = dist.distributed_c10d._get_object_coll_device(group)
    length = torch.tensor([len(text)], device=device)
    dist.all_reduce(length, dist.ReduceOp.MAX, group)
    mine = torch.tensor(list(text.ljust(int(length)).encode("ascii")), dtype=torch.uint8, device=device)
    gathered = [mine.clone() for _ in range(dist.get_world_size(group))]
    dist.all_gather(gathered, mine, group)
    return [bytes(tensor.tolist()).decode("ascii") for tensor in gathered]


def _describe_differences(reports: dict[int, list[str]]) -> list[str]:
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
    return differences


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
