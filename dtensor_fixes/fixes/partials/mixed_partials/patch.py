from collections.abc import Callable, Sequence

from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import Partial, Placement

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.partials import LINEAR_REDUCTIONS, pending_reduction
from dtensor_fixes.sharding.plans import Plan


def check_placements(placements: Sequence[Placement]) -> None:
    refuse_mixed_partials(placements)


def check_source_and_target(current_spec: DTensorSpec, target_spec: DTensorSpec) -> None:
    refuse_mixed_partials(current_spec.placements)
    refuse_mixed_partials(target_spec.placements)


def tell_norms_from_sums(p: Partial) -> str | None:
    return pending_reduction(p)


def explain_the_mix(placements: Sequence[Placement]) -> None:
    raise mixed_partials_error(placements)


def skip_mixes(next_iteration: Callable[[], None], spec_list: list[DTensorSpec | None]) -> None:
    if any(spec is not None and mixes_reductions(spec.placements) for spec in spec_list):
        next_iteration()


def takes_part_in_mix(plan: Plan, mesh_dim: int) -> bool:
    specs = plan.used + plan.outputs
    return any(spec.placements[mesh_dim].is_partial() and mixes_reductions(spec.placements) for spec in specs)


def mixes_reductions(placements: Sequence[Placement]) -> bool:
    """Whether the value depends on the order in which the mesh dimensions are reduced."""
    reductions = {pending_reduction(placement) for placement in placements if isinstance(placement, Partial)}
    return len(reductions) > 1 and reductions != LINEAR_REDUCTIONS


def refuse_mixed_partials(placements: Sequence[Placement]) -> None:
    if mixes_reductions(placements):
        raise mixed_partials_error(placements)


def mixed_partials_error(placements: Sequence[Placement]) -> ValueError:
    note_effect("mixed-partials", "placements", f"{tuple(placements)} is refused")
    reductions = " and ".join(dict.fromkeys(filter(None, map(pending_reduction, placements))))
    return ValueError(
        f"Mixed Partial reduce types are not supported in the same placement list, but got {tuple(placements)}. "
        f"The reductions {reductions} do not commute, so the value would depend on the order in which the mesh "
        "dimensions are reduced. Only sum and avg may be mixed: redistribute to Replicate() between the others."
    )
