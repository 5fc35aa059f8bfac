import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.tensor._api import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpInfo, OpSchema, OutputSharding
from torch.utils._pytree import tree_leaves, tree_unflatten

from dtensor_fixes.sharding.effects import note_move, note_step
from dtensor_fixes.sharding.plans import local_schema, plans_of, replicated, specs_in, starting_from, with_input_specs
from dtensor_fixes.sharding.refusals import plan_where_stock_refuses
from dtensor_fixes.sharding.strategies import has_strategy, schema_info_for
from dtensor_fixes.sharding.writes import (
    arguments_at,
    into_placements,
    out_of_place_variant,
    written_parameters,
)


def plan_in_place(propagate: Callable[[OpSchema], OutputSharding], schema: OpSchema) -> OutputSharding:
    """A plan by which the result has the placements that the written tensor is redistributed to, if it has to be."""
    if torch.Tag.inplace_view in schema.op.tags:
        return propagate(schema)
    try:
        planned, sharding = schema, propagate(schema)
    except RuntimeError as error:
        if (planned := _instead_of(schema, error)) is None:
            raise
        sharding = propagate(planned)
        plan_where_stock_refuses("in-place-redistribution")
    if planned is schema and not sharding.needs_redistribute and not isinstance(sharding.output_spec, DTensorSpec):
        return sharding  # the usual case for the foreach ops of an optimizer
    if any(plan.outputs[0].placements != plan.used[0].placements for plan in plans_of(planned, sharding)):
        note_step("in-place-redistribution", schema, "planned with other placements")
        planned = _all_replicated(planned)
        sharding = propagate(planned)
    if planned is not schema:
        args = local_schema(planned, sharding).args_schema
        sharding = starting_from(OpSchema(schema.op, args, schema.kwargs_schema), OutputSharding(sharding.output_spec))
    if not sharding.needs_redistribute:
        return sharding
    return dataclasses.replace(sharding, output_spec=schema.args_schema[0] if schema.op._schema.returns else None)


def _instead_of(schema: OpSchema, error: RuntimeError) -> OpSchema | None:
    """What to plan for an in-place op that torch has declined; None if nothing can be."""
    op, propagator = schema.op, DTensor._op_dispatcher.sharding_propagator
    variant = out_of_place_variant(op)
    if not isinstance(error, NotImplementedError):
        propagator._propagate_tensor_meta_non_cached(schema)  # raises if the call itself is at fault
        return _with_op(schema, variant) if variant and has_strategy(variant) else _all_replicated(schema)
    # On this error the dispatcher decomposes a composite op. A random op needs the dispatcher's care for its seeds.
    is_composite = op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    if is_composite or torch.Tag.nondeterministic_seeded in op.tags:
        return None
    if op.namespace != "aten" or variant is None or not has_strategy(variant):
        return None
    info = schema_info_for(op)
    if info.needs_pytree:
        return None  # without a strategy, the tensors in this call's lists may not have been unwrapped
    # As torch does for an op that it plans through its decomposition. No later call forms this one's shorter key.
    propagator.op_to_schema_info.setdefault(op, info)
    return _with_op(schema, variant)


def _with_op(schema: OpSchema, op: torch._ops.OpOverload) -> OpSchema:
    return OpSchema(op, schema.args_schema, schema.kwargs_schema, schema.schema_info)


def _all_replicated(schema: OpSchema) -> OpSchema:
    return with_input_specs(schema, [replicated(spec) for spec in specs_in(schema.args_schema)])


def writing_back(schema: OpSchema, sharding: OutputSharding) -> Callable[..., None] | None:
    """For a plan by which the op writes to a redistributed copy of a tensor."""
    if not sharding.needs_redistribute or not (written := written_parameters(schema.op, schema.args_schema)):
        return None
    given, used = (arguments_at(written, plan.args_schema, {}) for plan in (schema, sharding.redistribute_schema))
    return _write_back if given != used else None


def _write_back(op_info: OpInfo, planned: OpSchema, given_args: Sequence[Any]) -> None:
    given = op_info.flat_args_schema
    used = tree_leaves(planned.args_schema) if op_info.args_tree_spec else planned.args_schema
    written = written_parameters(planned.op, _as_passed(given, op_info))
    for position in arguments_at(written, _as_passed(range(len(given)), op_info), {}):
        original, result = given_args[position], op_info.local_args[position]
        if isinstance(given[position], DTensorSpec) and result is not original:
            note_move(
                "in-place-redistribution", planned.op, used[position], given[position], "the write is carried back"
            )
            original.copy_(into_placements(result, used[position], given[position]))


def _as_passed(flat: Sequence[Any], op_info: OpInfo) -> Sequence[Any]:
    return tree_unflatten(flat, op_info.args_tree_spec) if op_info.args_tree_spec else flat
