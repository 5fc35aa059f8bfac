import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import Partial, Placement, Shard, _StridedShard

from dtensor_fixes.geometry import divides
from dtensor_fixes.patching.effects import note_effect

# A _TransformInfo: the change of placement on one mesh dimension.
TransformStep = Any


class TransformPlan(list[Any]):
    """Steps that know the tensor's global shape. Their own logical shapes differ from rank to rank."""

    def __init__(self, steps: Sequence[TransformStep], global_shape: torch.Size) -> None:
        super().__init__(steps)
        self.global_shape = global_shape


def with_global_shape(original: list[TransformStep], current_spec: DTensorSpec) -> TransformPlan:
    return TransformPlan(original, current_spec.shape)


def merge_only_where_exact(
    infos: list[TransformStep],
    transform_infos: list[TransformStep],
    device_mesh: DeviceMesh,
    src_placements: tuple[Placement, ...],
    dst_placements: tuple[Placement, ...],
) -> Any:
    # The flattened mesh may cut differently: 9 rows over 2x2 are 3, 2, 2, 2, but over 4 they are 3, 3, 3, 0.
    placements = _placements_before(infos[0], transform_infos, src_placements)
    if not _merge_is_exact(infos, device_mesh, placements, getattr(transform_infos, "global_shape", None)):
        note_effect(
            "flattened-collectives",
            "redistribute",
            f"{src_placements} -> {dst_placements}: one collective per mesh dimension",
        )
        return None, "inexact"
    # Finding the outermost shape by comparing sizes, as below, would guard on an unbacked one.
    outermost_shape = _outermost_step(infos).logical_shape
    infos = [dataclasses.replace(info, logical_shape=outermost_shape) for info in infos]


def _placements_before(step: TransformStep, plan: list[TransformStep], source: Sequence[Placement]) -> list[Placement]:
    placements = list(source)
    for earlier in plan:
        if earlier is step:
            break
        placements[earlier.mesh_dim] = earlier.src_dst_placements[1]
    return placements


def _outermost_step(run: list[TransformStep]) -> TransformStep:
    return min(run, key=lambda step: step.mesh_dim)


def _merge_is_exact(
    run: list[TransformStep], mesh: DeviceMesh, placements: list[Placement], global_shape: torch.Size | None
) -> bool:
    """Whether one collective on the flattened mesh gives what the run's steps give one by one, on every rank."""
    source, target = run[0].src_dst_placements
    if isinstance(source, _StridedShard) or isinstance(target, _StridedShard) or _loses_its_sum(run, mesh):
        return False
    shard = source if isinstance(source, Shard) else target
    if not isinstance(shard, Shard):
        return True

    mesh_dims = sorted(step.mesh_dim for step in run)
    counts = tuple(mesh.size(mesh_dim) for mesh_dim in mesh_dims)
    if global_shape is None:  # steps that did not come from the planner
        return _cuts_agree(_outermost_step(run).logical_shape[shard.dim], (), counts)

    outer_counts: tuple[int, ...] = ()
    split_factors = []
    for mesh_dim, placement in enumerate(placements):
        if mesh_dim not in mesh_dims and isinstance(placement, (Shard, _StridedShard)) and placement.dim == shard.dim:
            outer_counts += (mesh.size(mesh_dim),)
            if isinstance(placement, _StridedShard):
                split_factors.append(placement.split_factor)
    if split_factors:
        return divides(math.prod((*split_factors, *outer_counts, *counts)), global_shape[shard.dim])
    return _cuts_agree(global_shape[shard.dim], outer_counts, counts)


def _loses_its_sum(run: list[TransformStep], mesh: DeviceMesh) -> bool:
    """If the run averages over one rank alone, the optimizer keeps the first step's reduction for all steps."""
    averages = [step for step in run if step.src_dst_placements[0] == Partial("avg")]
    return 0 < len(averages) < len(run) and averages[0] is run[0] and all(mesh.size(s.mesh_dim) == 1 for s in averages)


def _cuts_agree(length: int | torch.SymInt, outer_counts: tuple[int, ...], counts: tuple[int, ...]) -> bool:
    """Whether every part that `outer_counts` leave is cut by `counts`, in turn, just as it is by their product."""
    if divides(math.prod(outer_counts + counts), length):
        return True
    return isinstance(length, int) and _uneven_cuts_agree(length, outer_counts, counts)


@functools.lru_cache(maxsize=1024)
def _uneven_cuts_agree(length: int, outer_counts: tuple[int, ...], counts: tuple[int, ...]) -> bool:
    # Placements do not say in which order the outer dimensions cut, so any order must do.
    parts = {part for order in itertools.permutations(outer_counts) for part in _nested_chunk_sizes(length, order)}
    return all(_nested_chunk_sizes(part, counts) == _nested_chunk_sizes(part, [math.prod(counts)]) for part in parts)


def _nested_chunk_sizes(length: int, counts: Sequence[int]) -> list[int]:
    sizes = [length]
    for count in counts:
        sizes = [Shard.local_shard_size_and_offset(size, count, rank)[0] for size in sizes for rank in range(count)]
    return sizes
