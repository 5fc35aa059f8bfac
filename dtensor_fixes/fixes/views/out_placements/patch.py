from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpInfo, OpSchema, OutputSharding
from torch.utils._pytree import tree_leaves

from dtensor_fixes.sharding.aliases import has_aliases
from dtensor_fixes.sharding.effects import note_move
from dtensor_fixes.sharding.meeting import meet_before_collective
from dtensor_fixes.sharding.plans import replicated, specs_in, with_placements
from dtensor_fixes.sharding.shard_sizes import local_shape
from dtensor_fixes.sharding.strided_layout import mesh_cuts
from dtensor_fixes.sharding.writes import into_placements


def sparing_out(schema: OpSchema, sharding: OutputSharding) -> Callable[..., OpSchema] | None:
    """Resizing an out= tensor would overwrite what lies beside it, so such a result is computed elsewhere."""
    names = [argument.name for argument in schema.op._schema.arguments if argument.is_out]
    results = dict(zip(names, specs_in(sharding.output_spec)))
    if not schema.is_out_variant_op() or all(_is_always_alike(schema, name, spec) for name, spec in results.items()):
        return None
    shapes = {name: torch.Size(local_shape(spec)) for name, spec in results.items()}

    def spare(op_info: OpInfo, planned: OpSchema) -> OpSchema:
        for name, shape in shapes.items():
            local_out = op_info.local_kwargs[name]
            if local_out.shape != shape:
                op_info.local_kwargs[name] = local_out.new_empty(shape)
        return planned

    return spare


def _is_always_alike(schema: OpSchema, name: str, result: DTensorSpec) -> bool:
    """Most plans are cached without regard to the out= tensor, and so serve others too."""
    is_in_key = schema.schema_info is not None and name in (schema.schema_info.static_kwargkey or ())
    return is_in_key and _cuts_of(schema.kwargs_schema[name]) == _cuts_of(result)


def fill_out(op_call: Any, out_dt: DTensor, output_specs: Any, spec_idx: int, local_results: Any) -> None:
    kept_spec = _take_result(op_call, out_dt, tree_leaves(local_results)[spec_idx], output_specs[spec_idx])
    output_specs = (*output_specs[:spec_idx], kept_spec, *output_specs[spec_idx + 1 :])


def _take_result(op: torch._ops.OpOverload, out: DTensor, result: torch.Tensor, spec: DTensorSpec) -> DTensorSpec:
    """Leaves the result in `out`, and returns the spec that describes it there."""
    if spec.mesh.get_coordinate() is None:
        return spec
    # Under implicit_replication(), it may be a plain tensor.
    local = out._local_tensor if isinstance(out, DTensor) else out
    is_resharded = isinstance(out, DTensor) and out.shape == spec.shape and _cuts_of(out._spec) != _cuts_of(spec)
    if is_resharded and (out._is_view() or has_aliases(out)):
        kept = with_placements(spec, out.placements)
        note_move("out-placements", op, spec, kept, "the result is moved into an out= tensor that has aliases")
        meet_before_collective("out-placements", f"writing the result of {op} to a tensor with aliases", [spec])
        # On 2.9 two orders of cuts are equal, and nothing moves between them.
        by_way_of = replicated(spec) if spec.placements == kept.placements else spec
        local.copy_(into_placements(into_placements(result, spec, by_way_of), by_way_of, kept))
        return kept
    if result is not local:
        local.resize_(result.shape).copy_(result)
    return spec


def _cuts_of(spec: DTensorSpec) -> object:
    return mesh_cuts(spec.placements, spec.mesh.shape, spec.ndim)
