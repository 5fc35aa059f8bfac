"""The one wrapper of `ShardingPropagator.propagate_op_sharding_non_cached`.

A schema is normalized, planned by torch, amended and then reviewed, all of it inside the op's planners. Within a stage,
fixes act in order of id. Any op is right on a mesh dimension over which its inputs are replicated, so a rule only has
to say where a plan is unsound. The inputs are then reduced or gathered over that mesh dimension, and planned again.

Plans are cached, so none of this runs when an op repeats. It sees only what all ranks share, never local data.
"""

import functools
import itertools
import logging
from collections.abc import Callable
from typing import Any

from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.distributed.tensor.placement_types import Replicate

from dtensor_fixes.sharding.effects import noting_plans
from dtensor_fixes.sharding.extensions import Extension, Extensions, extensions_by_op
from dtensor_fixes.sharding.plans import (
    Plan,
    is_view,
    plans_of,
    specs_in,
    starting_from,
    with_input_specs,
    with_placement,
)
from dtensor_fixes.sharding.refusals import plan_and_mark

Propagate = Callable[[Any, OpSchema], OutputSharding]
# The position of an input, and a mesh dimension to replicate it over.
Remedy = list[tuple[int, int]]

plan_logger = logging.getLogger(__name__)


def planning_with(propagate: Propagate, options: Extensions) -> Propagate:
    extensions_of = extensions_by_op(options, "Normalize", "Amend", "Rule")
    planners_of = extensions_by_op(options, "Planner")

    def plan_soundly(self: Any, op_schema: OpSchema) -> OutputSharding:
        normalizers, amendments, rules = extensions_of(op_schema.op)
        given = planned = _normalized(op_schema, normalizers)
        while True:
            sharding = propagate(self, planned)
            present = _concerns_of(planned, sharding)
            sharding = _amended(planned, sharding, [each for each in amendments if each.concerns in present])
            remedy = _review(planned, sharding, [each for each in rules if each.concerns in present])
            if not remedy:
                return sharding if planned is given else starting_from(planned, sharding)
            planned = _replicate_inputs(planned, remedy)

    @noting_plans
    @functools.wraps(propagate)
    def propagate_op_sharding_non_cached(self: Any, op_schema: OpSchema) -> OutputSharding:
        plan = functools.partial(plan_soundly, self)
        [planners] = planners_of(op_schema.op)
        kinds = _kinds_of_op(op_schema)
        for planner in reversed(planners):
            # On 2.10 torch walks the stack for each plan, so even a planner that only passes it on has a cost.
            if planner.concerns in kinds:
                plan = functools.partial(planner.code, plan)
        return plan_and_mark(plan, op_schema)

    return propagate_op_sharding_non_cached


def _normalized(schema: OpSchema, normalizers: list[Extension]) -> OpSchema:
    for normalizer in normalizers:
        before, schema = schema, normalizer.code(schema)
        if schema is not before:
            _note(normalizer, before, "is planned with equivalent arguments")
    return schema


def _amended(schema: OpSchema, sharding: OutputSharding, amendments: list[Extension]) -> OutputSharding:
    for amendment in amendments:
        before, sharding = sharding, amendment.code(schema, sharding)
        if sharding is not before:
            _note(amendment, schema, "has its plan amended")
    return sharding


def _review(schema: OpSchema, sharding: OutputSharding, rules: list[Extension]) -> Remedy:
    """What the first rule that objects asks for, for each element of a foreach op; nothing if all is sound."""
    remedy = []
    for plan in plans_of(schema, sharding) if rules else ():
        all_mesh_dims = range(len(plan.given[0].placements))
        for rule in rules:
            if mesh_dims := [mesh_dim for mesh_dim in all_mesh_dims if rule.code(plan, mesh_dim)]:
                step = _cheapest_remedy(plan, mesh_dims)
                _note(rule, schema, f"is planned again, replicated over mesh dimension {step[0][1]}")
                remedy += step
                break
    return remedy


def _kinds_of_op(schema: OpSchema) -> set[str | None]:
    """The values of a planner's `concerns` that this op answers to."""
    kinds = {None: True, "in-place": schema.is_inplace_op(), "view": is_view(schema)}
    return {kind for kind, holds in kinds.items() if holds}


def _concerns_of(schema: OpSchema, sharding: OutputSharding) -> set[str | None]:
    """The values of `concerns` that this plan answers to."""
    specs = specs_in(schema.args_schema) + specs_in(sharding.output_spec)
    if sharding.needs_redistribute:
        specs += specs_in(sharding.redistribute_schema.args_schema)
    classes = {type(placement) for spec in specs for placement in spec.placements}
    return {None, *(base.__name__ for each in classes for base in each.__mro__)}


def _cheapest_remedy(plan: Plan, mesh_dims: list[int]) -> Remedy:
    """One mesh dimension at a time, and a reduction before a gather: that is often enough for the others too."""
    # A strategy may shard replicated inputs, which is free, as long as another mesh dimension needs a redistribution.
    others = [mesh_dim for mesh_dim in range(len(plan.given[0].placements)) if mesh_dim not in mesh_dims]
    kinds = (lambda placement: placement.is_partial(), lambda placement: not placement.is_replicate())
    for candidates, wanted in itertools.product((mesh_dims, others), kinds):
        for mesh_dim in candidates:
            inputs = [n for n, spec in zip(plan.positions, plan.given) if wanted(spec.placements[mesh_dim])]
            if inputs:
                return [(n, mesh_dim) for n in inputs]
    raise RuntimeError(
        f"{plan.schema.op} cannot produce a result with placements {plan.outputs[0].placements}. "
        "Redistribute the tensor that it writes to, so that it has no Partial placement."
    )


def _replicate_inputs(schema: OpSchema, remedy: Remedy) -> OpSchema:
    specs = specs_in(schema.args_schema)
    for position, mesh_dim in remedy:
        specs[position] = with_placement(specs[position], mesh_dim, Replicate())
    return with_input_specs(schema, specs)


def _note(extension: Extension, schema: OpSchema, what: str) -> None:
    plan_logger.debug("%s: %s %s", extension.name, schema, what)
