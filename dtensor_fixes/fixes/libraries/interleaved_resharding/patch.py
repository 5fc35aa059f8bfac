import functools
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch_checkpointing.default_resharder import _to_dtensor_placements
from torch_checkpointing.dtensor_metadata import DTensorShardingMetadata
from torch_checkpointing.resharding import LoadPlan
from torch_checkpointing.resharding_utils import get_fqn_from_nested_path

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.box_search import overlap_candidates
from dtensor_fixes.sharding.misdescribed import Layout, may_be_misdescribed
from dtensor_fixes.sharding.strided_boxes import ShardBox, shard_boxes
from dtensor_fixes.sharding.strided_layout import has_interleaved_cut, mesh_cuts


def planning_box_by_box(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def _generate_load_plans(self: Any, target_metadata: dict[Any, Any], source_metadata: Any) -> Any:
        interleaved = {}
        for path, target in target_metadata.items():
            groups = source_metadata.nested_path_to_metadata.get(path)
            shardings = [target, *(group.sharding_metadata for group in groups or ())]
            are_dtensors = all(isinstance(sharding, DTensorShardingMetadata) for sharding in shardings)
            if groups and are_dtensors and any(map(_interleaves, shardings)):
                interleaved[path] = groups
        others = {path: target for path, target in target_metadata.items() if path not in interleaved}
        info = original(self, others, source_metadata)
        for path, groups in interleaved.items():
            wanted = _boxes_of(target_metadata[path], dist.get_rank() if dist.is_initialized() else 0)
            fqn = get_fqn_from_nested_path(path)
            note_effect("interleaved-resharding", "checkpoint load", f"'{fqn}' is resharded as {len(wanted)} boxes")
            _check_layouts(fqn, target_metadata[path], [group.sharding_metadata for group in groups])
            if plans := _load_plans(fqn, wanted, groups):
                info.nested_path_to_load_plans[path] = plans
            elif wanted:
                info.non_reshardable_paths.append(path)
        return info

    return _generate_load_plans


def refuse_several_boxes(metadata: DTensorShardingMetadata, rank: int) -> None:
    if _interleaves(metadata) and len(_boxes_of(metadata, rank)) > 1:
        note_effect("interleaved-resharding", "checkpoint save", f"{metadata.placements} is refused")
        raise NotImplementedError(
            f"interleaved-resharding: under {metadata.placements}, rank {rank} holds several separate parts of a "
            f"tensor of shape {metadata.global_shape}, which one offset cannot describe. Redistribute it to Shard or "
            "Replicate before saving it."
        )


def _check_layouts(fqn: str, target: DTensorShardingMetadata, sources: list[DTensorShardingMetadata]) -> None:
    layouts = {_layout_of(sharding) for sharding in (target, *sources)}
    if len(layouts) > 1 and any(map(may_be_misdescribed, layouts)):
        raise NotImplementedError(
            f"interleaved-resharding: cannot reshard '{fqn}' from {sources[0].placements} to {target.placements}: "
            "fully_shard writes such placements when it cuts an interleaved dimension again, and they then do not say "
            "which rows a rank holds. Load it in the layout that it was saved in, and give fully_shard a "
            "shard_placement_fn that picks another dimension."
        )


def _load_plans(fqn: str, wanted: list[ShardBox], groups: list[Any]) -> list[LoadPlan]:
    holders: dict[ShardBox, int] = {}
    for group in groups:
        for rank in group.ranks:
            for box in _boxes_of(group.sharding_metadata, rank):
                holders[box] = min(rank, holders.get(box, rank))
    held, plans = list(holders), []
    extents = ([(box.global_offsets, box.sizes) for box in boxes] for boxes in (wanted, held))
    for targets, sources in overlap_candidates(*extents):
        for target in (wanted[position] for position in targets):
            for source in (held[position] for position in sources):
                if plan := _load_plan(fqn, target, source, holders[source]):
                    plans.append(plan)
    return plans


def _load_plan(fqn: str, target: ShardBox, source: ShardBox, source_rank: int) -> LoadPlan | None:
    offsets, source_offsets, sizes = [], [], []
    for dim in range(len(target.sizes)):
        start = max(box.global_offsets[dim] for box in (target, source))
        stop = min(box.global_offsets[dim] + box.sizes[dim] for box in (target, source))
        if stop <= start:
            return None
        offsets.append(target.local_offsets[dim] + start - target.global_offsets[dim])
        source_offsets.append(source.local_offsets[dim] + start - source.global_offsets[dim])
        sizes.append(stop - start)
    return LoadPlan(
        offsets=tuple(offsets),
        sizes=tuple(sizes),
        src_rank=source_rank,
        src_fqn=fqn,
        src_offsets=tuple(source_offsets),
        src_sizes=tuple(sizes),
    )


def _layout_of(sharding: DTensorShardingMetadata) -> Layout:
    return tuple(sharding.global_shape), tuple(sharding.mesh_spec.mesh_shape), tuple(_to_dtensor_placements(sharding))


def _interleaves(sharding: DTensorShardingMetadata) -> bool:
    shape, mesh_shape, placements = _layout_of(sharding)
    return has_interleaved_cut(mesh_cuts(placements, mesh_shape, len(shape)))


def _boxes_of(sharding: DTensorShardingMetadata, rank: int) -> list[ShardBox]:
    shape, mesh_shape, placements = _layout_of(sharding)
    if (coordinate := sharding.mesh_spec.get_coordinate(rank)) is None:
        raise ValueError(f"Rank {rank} is not in the mesh {sharding.mesh_spec.mesh_data}.")
    return shard_boxes(shape, mesh_shape, coordinate, placements)
