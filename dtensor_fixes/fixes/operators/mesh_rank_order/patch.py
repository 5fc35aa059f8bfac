import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from dtensor_fixes.patching.effects import note_effect

_reordered_groups: "weakref.WeakSet[dist.ProcessGroup]" = weakref.WeakSet()


class _RanksInOrder(list[int]):
    """What stands for `new_group(sort_ranks=False)` on the releases that lack it."""


def init_groups_in_order(self: Any, backend_override: Any) -> None:
    if any(_is_out_of_order(_ranks_by_group(self, mesh_dim)) for mesh_dim in range(self.mesh.ndim)):
        self._dim_group_names = _new_groups_of_mesh(self, backend_override)
        return


def init_marked_group_in_order(pg_ranks_by_dim: torch.Tensor, backend: Any, pg_options: Any, group_desc: str) -> Any:
    if _is_out_of_order(pg_ranks_by_dim):
        return _new_groups_in_order(pg_ranks_by_dim, backend, pg_options, group_desc)


def init_group_in_order(pg_ranks_by_dim: torch.Tensor, backend: Any, pg_options: Any, group_desc: str) -> Any:
    if _is_out_of_order(pg_ranks_by_dim):
        return _new_groups_in_order(pg_ranks_by_dim, backend, pg_options, group_desc, sort_ranks=False)


def init_group_in_order_by_default(
    pg_ranks_by_dim: torch.Tensor, backend: Any, pg_options: Any, group_desc: str, preserve_rank_order: bool
) -> Any:
    if not preserve_rank_order and _is_out_of_order(pg_ranks_by_dim):
        return _new_groups_in_order(pg_ranks_by_dim, backend, pg_options, group_desc, sort_ranks=False)


def keep_marked_order(original: Callable[[], None], ranks: list[int]) -> None:
    if not isinstance(ranks, _RanksInOrder):
        original()


def keep_source(dim_group: dist.ProcessGroup, group_src: int) -> None:
    group_src = _source_in(dim_group, group_src)


def keep_source_of_module(process_group: dist.ProcessGroup, src: int) -> None:
    src = _source_in(process_group, src)


def _source_in(group: dist.ProcessGroup, sorted_rank: int) -> int:
    """Often only the lowest rank has loaded the data, wherever it stands on the mesh."""
    if group not in _reordered_groups:
        return sorted_rank
    return dist.get_group_rank(group, sorted(dist.get_process_group_ranks(group))[sorted_rank])


def _ranks_by_group(mesh: Any, mesh_dim: int) -> torch.Tensor:
    return mesh.mesh.swapdims(-1, mesh_dim).reshape(-1, mesh.mesh.size(mesh_dim))


def _new_groups_of_mesh(mesh: Any, backend_override: Any) -> list[str]:
    names = []
    for mesh_dim, (backend, pg_options) in enumerate(backend_override):
        description = f"mesh_{mesh.mesh_dim_names[mesh_dim]}" if mesh.mesh_dim_names else f"mesh_dim_{mesh_dim}"
        if name := _new_groups_in_order(_ranks_by_group(mesh, mesh_dim), backend, pg_options, description):
            names.append(name)
    return names


def _is_out_of_order(ranks_by_group: torch.Tensor) -> bool:
    return any(ranks != sorted(ranks) for ranks in ranks_by_group.tolist())


def _new_groups_in_order(
    ranks_by_group: torch.Tensor, backend: Any, pg_options: Any, description: str, **options: bool
) -> str | None:
    """Shards are cut by mesh coordinate and gathered by group rank, so the two must agree."""
    timeout = pg_options._timeout if pg_options else None
    own_name = None
    for ranks in ranks_by_group.tolist():
        group = dist.new_group(_RanksInOrder(ranks), timeout, backend, pg_options, group_desc=description, **options)
        if dist.get_rank() in ranks:
            note_effect("mesh-rank-order", "DeviceMesh", f"a process group has its ranks in the order {ranks}")
            _reordered_groups.add(group)
            own_name = group.group_name
    return own_name
