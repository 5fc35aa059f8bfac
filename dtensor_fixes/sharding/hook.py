"""The one wrapper of `ShardingPropagator.propagate_op_sharding_non_cached`.

A schema is normalized, planned by torch, amended and then reviewed; within a stage, fixes act in order of id. Any op is
right on a mesh dimension over which its inputs are replicated, so a rule only has to say where a plan is unsound. The
inputs are then reduced or gathered over that mesh dimension, and torch plans the rest again.

Plans are cached, so none of this runs when an op repeats. It sees only what all ranks share, never local data.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.distributed.tensor.placement_types import Replicate

from dtensor_fixes.patching.ops import resolve_ops
from dtensor_fixes.sharding.effects import noting_plans
from dtensor_fixes.sharding.plans import Plan, local_schema, plans_of, specs_in, with_input_specs, with_placement

Propagate = Callable[[Any, OpSchema], OutputSharding]
# The position of an input, and a mesh dimension to replicate it over.
Remedy = list[tuple[int, int]]

plan_logger = logging.getLogger(__name__)


class Extension(NamedTuple):
    """What one fix adds to one stage."""

    fix_id: str
    code: Callable[..., Any]
    stage: str
    ops: tuple[str, ...] = ()
    except_ops: tuple[str, ...] = ()
    concerns: str | None = None


class Stages(NamedTuple):
    """The extensions of one op, in the order in which they act."""

    normalizers: list[Extension]
    amendments: list[Extension]
    rules: list[Extension]


def planning_with(propagate: Propagate, options: Sequence[dict[str, Any]]) -> Propagate:
    extensions = [Extension(**each) for each in options]

    @functools.cache
    def stages_of(op: torch._ops.OpOverload) -> Stages:
        own = [extension for extension in extensions if _is_for(extension, op)]
        return Stages(*([each for each in own if each.stage == stage] for stage in ("Normalize", "Amend", "Rule")))

    @noting_plans
    @functools.wraps(propagate)
    def propagate_op_sharding_non_cached(self: Any, op_schema: OpSchema) -> OutputSharding:
        stages = stages_of(op_schema.op)
        given = planned = _normalized(op_schema, stages.normalizers)
        while True:
            sharding = _amended(planned, propagate(self, planned), stages.amendments)
            remedy = _review(planned, sharding, stages.rules)
            if not remedy:
                return sharding if planned is given else starting_from(given, planned, sharding)
            planned = _replicate_inputs(planned, remedy)

    return propagate_op_sharding_non_cached


def starting_from(given: OpSchema, planned: OpSchema, sharding: OutputSharding) -> OutputSharding:
    """`sharding`, which was made for the inputs of `planned`, as a plan for those of `given`."""
    output_spec = sharding.output_spec
    if given.is_inplace_op() and isinstance(output_spec, DTensorSpec):
        output_spec = specs_in(given.args_schema)[0]  # the result is written back in the form that the tensor had
    target = local_schema(planned, sharding)
    return dataclasses.replace(sharding, output_spec=output_spec, redistribute_schema=target, needs_redistribute=True)


def _is_for(extension: Extension, op: torch._ops.OpOverload) -> bool:
    return op in _op_set(extension.ops) if extension.ops else op not in _op_set(extension.except_ops)


@functools.cache
def _op_set(names: tuple[str, ...]) -> frozenset[torch._ops.OpOverload]:
    return frozenset(resolve_ops(names))


def _normalized(schema: OpSchema, normalizers: list[Extension]) -> OpSchema:
    for normalizer in normalizers:
        before, schema = schema, normalizer.code(schema)
        if schema is not before:
            _note(normalizer, before, "is planned with equivalent arguments")
    return schema


def _amended(schema: OpSchema, sharding: OutputSharding, amendments: list[Extension]) -> OutputSharding:
    for amendment in _concerned(amendments, schema, sharding):
        before, sharding = sharding, amendment.code(schema, sharding)
        if sharding is not before:
            _note(amendment, schema, "has its plan amended")
    return sharding


def _review(schema: OpSchema, sharding: OutputSharding, rules: list[Extension]) -> Remedy:
    """What the first rule that objects asks for, for each element of a foreach op; nothing if all is sound."""
    rules, remedy = _concerned(rules, schema, sharding), []
    for plan in plans_of(schema, sharding) if rules else ():
        for rule in rules:
            if mesh_dims := [
                mesh_dim for mesh_dim in range(len(plan.given[0].placements)) if rule.code(plan, mesh_dim)
            ]:
                step = _cheapest_remedy(plan, mesh_dims)
                _note(rule, schema, f"is planned again, replicated over mesh dimension {step[0][1]}")
                remedy += step
                break
    return remedy


def _concerned(extensions: list[Extension], schema: OpSchema, sharding: OutputSharding) -> list[Extension]:
    if not any(extension.concerns for extension in extensions):
        return extensions
    planned = sharding.redistribute_schema.args_schema if sharding.needs_redistribute else ()
    specs = specs_in([schema.args_schema, planned, sharding.output_spec])
    classes = {type(placement) for spec in specs for placement in spec.placements}
    present = {None, *(base.__name__ for each in classes for base in each.__mro__)}
    return [extension for extension in extensions if extension.concerns in present]


def _cheapest_remedy(plan: Plan, mesh_dims: list[int]) -> Remedy:
    """One mesh dimension at a time, and a reduction before a gather: that is often enough for the others too."""
    for wanted in (lambda placement: placement.is_partial(), lambda placement: not placement.is_replicate()):
        for mesh_dim in mesh_dims:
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
    plan_logger.debug("%s: %s %s", extension.fix_id, schema, what)
