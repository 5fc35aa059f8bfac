"""Computes `torch.stack(torch._foreach_norm(tensors))`, to the bit, with no DTensor for each norm."""

import torch
from torch.distributed._functional_collectives import _are_we_tracing
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._op_schema import OpSchema
from torch.distributed.tensor._redistribute import redistribute_local_tensor
from torch.distributed.tensor.placement_types import Placement

from dtensor_fixes.sharding.list_plans import kept_with_plans, local_tensors, plans_by_element

_MOST_VECTOR_SPECS = 16


def stacked_norms(tensors: list[DTensor], norm_type: float, dtype: torch.dtype | None) -> DTensor | None:
    """None where that takes a collective, and where a dispatch mode or a tracer should see the usual ops."""
    if set(map(type, tensors)) != {DTensor} or torch._C._len_torch_dispatch_stack() or _are_we_tracing():
        return None
    arguments = (norm_type,) if dtype is None else (norm_type, dtype)
    plans = plans_by_element(torch.ops.aten._foreach_norm.Scalar, (tensors, *arguments), {})
    if plans is None:
        return None
    # Tensors of one kind share a plan, so the slow comparisons of specs are made for each kind only.
    kinds = dict(zip(map(id, plans), plans)).values()
    specs = list(dict.fromkeys(plan.output_spec[0] for plan in kinds))
    mesh = specs[0].mesh
    if any(plan.needs_redistribute for plan in kinds) or any(spec.mesh != mesh for spec in specs):
        return None
    if mesh.get_coordinate() is None or (common := _known_placements_of_stack(specs)) is None:
        return None

    norms = list(torch._foreach_norm(local_tensors(tensors), *arguments))
    for placements in dict.fromkeys(spec.placements for spec in specs if spec.placements != common):
        alike = {id(plan) for plan in kinds if plan.output_spec[0].placements == placements}
        indices = [index for index, plan in enumerate(plans) if id(plan) in alike]
        whole = torch.stack([norms[index] for index in indices])
        terms = redistribute_local_tensor(whole, _spec_of(whole, mesh, placements), _spec_of(whole, mesh, common))
        for index, term in zip(indices, terms.unbind()):
            norms[index] = term
    vector = torch.stack(norms)
    return DTensor(vector, _spec_of(vector, mesh, common), requires_grad=False)


def _spec_of(vector: torch.Tensor, mesh: DeviceMesh, placements: tuple[Placement, ...]) -> DTensorSpec:
    """Making one takes as long as stacking a hundred norms."""
    known = kept_with_plans("vector_specs")
    fields = mesh, placements, TensorMeta(vector.shape, vector.stride(), vector.dtype)
    if fields not in known:
        if len(known) >= _MOST_VECTOR_SPECS:
            known.clear()
        known[fields] = DTensorSpec(*fields)
    return known[fields]


def _known_placements_of_stack(specs: list[DTensorSpec]) -> tuple[Placement, ...] | None:
    """A lookup in the cache of plans builds a key from the list, and may leak it."""
    known, key = kept_with_plans("stacked_placements"), tuple(specs)
    if key not in known:
        known[key] = _placements_of_stack(specs)
    return known[key]


def _placements_of_stack(specs: list[DTensorSpec]) -> tuple[Placement, ...] | None:
    """None unless all that `stack` does to its inputs is to split replicated ones into terms."""
    propagator, stack = DTensor._op_dispatcher.sharding_propagator, torch.ops.aten.stack.default
    plan = propagator.propagate_op_sharding(OpSchema(stack, (specs,), {}, propagator.op_to_schema_info.get(stack)))
    common = plan.output_spec.placements
    for spec in specs:
        if any(own != shared and not own.is_replicate() for own, shared in zip(spec.placements, common)):
            return None
    return None if hasattr(plan.redistribute_schema, "actions") else common
