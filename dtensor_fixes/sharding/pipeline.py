"""What the fixes add to the way of an op through DTensor's dispatcher, from top to bottom as it happens.

    reroute -> normalize -> plan -> review -> redistribute -> run -> write back
                              `-> fall back

Everything up to the review runs only while the call has no cached plan, and sees only what all ranks share, never
local data. What has to happen on every call is cached with the plan, so a warm op pays only for its own steps. The
functions under "edit" are spliced into the dispatcher; `kinds.py` says where.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed._functional_collectives import _are_we_tracing
from torch.distributed.tensor._op_schema import OpInfo, OpSchema, OutputSharding
from torch.distributed.tensor.placement_types import Replicate

from dtensor_fixes.sharding.effects import note_call, note_step, noting_plans
from dtensor_fixes.sharding.plans import (
    Plan,
    is_view,
    local_schema,
    plans_of,
    specs_in,
    starting_from,
    with_args,
    with_input_specs,
    with_placement,
)
from dtensor_fixes.sharding.refusals import guard_collectives, watching_for_refusal
from dtensor_fixes.sharding.stages import ACTION_STAGES, Stage
from dtensor_fixes.sharding.steps import PipelineStep, steps_for

Propagate = Callable[[Any, OpSchema], OutputSharding]
# The position of an input, and a mesh dimension to replicate it over.
Remedy = list[tuple[int, int]]

_MOST_REFUSED_CALLS = 4096


# Reroute


def edit_before_planning(self: Any, op_call: Any, args: Any, kwargs: Any, op_info: OpInfo) -> object:  # type: ignore[return]
    if (rerouted := reroute(self, op_call, args, kwargs, op_info)) is not NotImplemented:
        return rerouted


def reroute(dispatcher: Any, op: torch._ops.OpOverload, args: Any, kwargs: Any, op_info: OpInfo) -> object:
    """The dispatcher caches nothing but a sharding, so a call that is rerouted comes here every time."""
    steps = steps_for(op)[Stage.REROUTE]
    refused_ops = _refused_calls(dispatcher)
    if (not steps and op not in refused_ops) or _is_taken_over(dispatcher, op):
        return NotImplemented
    for step in steps:
        if (result := step.code(op, args, kwargs)) is not NotImplemented:
            note_call(step.name, op, (args, kwargs), result, "computed another way")
            return result
    if op in refused_ops and not _are_we_tracing() and _key_of(op_info.schema) in refused_ops[op]:
        return fall_back(dispatcher, op, args, kwargs, op_info)
    return NotImplemented


def _is_taken_over(dispatcher: Any, op: torch._ops.OpOverload) -> bool:
    """loss_parallel() and users bring handlers of their own. One that only takes short cuts says so."""
    handler = dispatcher._custom_op_handlers.get(op)
    return handler is not None and not getattr(handler, "goes_on_as_usual", False)


# Normalize, plan and review


def planning_in_steps(propagate: Propagate) -> Propagate:
    @noting_plans
    @functools.wraps(propagate)
    def propagate_op_sharding_non_cached(self: Any, op_schema: OpSchema) -> OutputSharding:
        steps = steps_for(op_schema.op)
        plan = functools.partial(_plan_soundly, propagate, self)
        replanners = [step for step in steps[Stage.REPLAN] if step.concerns == _kind_of_op(op_schema)]
        with watching_for_refusal() as refusal:
            sharding = replanners[0].code(plan, op_schema) if replanners else plan(op_schema)
        if refusal.fix_id is not None:
            note_step(refusal.fix_id, op_schema, "planned where stock refuses")
        for step in steps[Stage.MARK]:
            step.code(op_schema, sharding)
        return _with_actions(op_schema, sharding, steps, refusal.fix_id)

    return propagate_op_sharding_non_cached


def _kind_of_op(schema: OpSchema) -> str | None:
    if schema.is_inplace_op():
        return "in-place"
    return "view" if is_view(schema) else None


def _plan_soundly(propagate: Propagate, propagator: Any, schema: OpSchema) -> OutputSharding:
    """Any op is right on a mesh dimension over which its inputs are replicated, so that is the remedy for all."""
    steps = steps_for(schema.op)
    given = planned = _normalize(schema, steps[Stage.NORMALIZE])
    while True:
        sharding = propagate(propagator, planned)
        present = _kinds_of_placement(planned, sharding)
        sharding = _amend(planned, sharding, [step for step in steps[Stage.AMEND] if step.concerns in present])
        remedy = _review(planned, sharding, [step for step in steps[Stage.REVIEW] if step.concerns in present])
        if not remedy:
            return sharding if planned is given else starting_from(planned, sharding)
        specs = specs_in(planned.args_schema)
        for position, mesh_dim in remedy:
            specs[position] = with_placement(specs[position], mesh_dim, Replicate())
        planned = with_input_specs(planned, specs)


def _normalize(schema: OpSchema, steps: list[PipelineStep]) -> OpSchema:
    for step in steps:
        before, schema = schema, step.code(schema)
        if schema is not before:
            note_step(step.name, before, "planned with equivalent arguments")
    return schema


def _kinds_of_placement(schema: OpSchema, sharding: OutputSharding) -> set[str | None]:
    """The values of `concerns` that this plan answers to."""
    specs = specs_in([schema.args_schema, sharding.output_spec])
    if sharding.needs_redistribute:
        specs += specs_in(sharding.redistribute_schema.args_schema)
    classes = {type(placement) for spec in specs for placement in spec.placements}
    return {None, *(base.__name__ for placement_class in classes for base in placement_class.__mro__)}


def _amend(schema: OpSchema, sharding: OutputSharding, steps: list[PipelineStep]) -> OutputSharding:
    for step in steps:
        before, sharding = sharding, step.code(schema, sharding)
        if sharding is not before:
            note_step(step.name, schema, "plan corrected")
    return sharding


def _review(schema: OpSchema, sharding: OutputSharding, rules: list[PipelineStep]) -> Remedy:
    """For each element of a foreach op by itself. Nothing if all is sound."""
    remedy = []
    for plan in plans_of(schema, sharding) if rules else ():
        unsound = []
        for mesh_dim in range(len(plan.given[0].placements)):
            objecting = [rule.name for rule in rules if rule.code(plan, mesh_dim)]
            for name in objecting:
                note_step(name, schema, "unsound plan replaced", mesh_dim)
            if objecting:
                unsound.append(mesh_dim)
        if unsound:
            remedy += _cheapest_remedy(plan, unsound)
    return remedy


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


def _with_actions(
    schema: OpSchema, sharding: OutputSharding, steps: dict[Stage, list[PipelineStep]], stepped_in: str | None
) -> OutputSharding:
    """Only a plan that redistributes comes back to Python, so one with actions says that it does."""
    actions: dict[Stage, list[Any]] = {
        stage: list(filter(None, (step.code(schema, sharding) for step in steps[stage]))) for stage in ACTION_STAGES
    }
    if stepped_in is not None and sharding.needs_redistribute:
        actions[Stage.PREPARE].append(functools.partial(guard_collectives, stepped_in))
    if not any(actions.values()):
        return sharding
    planned = local_schema(schema, sharding)
    planned = with_args(planned, planned.args_schema)  # It may be the schema that the plan is cached by.
    planned.actions, planned.is_refused_by_stock = actions, stepped_in is not None
    return dataclasses.replace(sharding, redistribute_schema=planned, needs_redistribute=True)


# Fall back


def edit_before_refusing(self: Any, op_call: Any, args: Any, kwargs: Any, op_info: OpInfo) -> object:  # type: ignore[return]
    if (fallen_back := fall_back(self, op_call, args, kwargs, op_info)) is not NotImplemented:
        return fallen_back


def fall_back(dispatcher: Any, op: torch._ops.OpOverload, args: Any, kwargs: Any, op_info: OpInfo) -> object:
    for step in steps_for(op)[Stage.FALL_BACK] if not _is_taken_over(dispatcher, op) else ():
        if (result := step.code(op, args, kwargs)) is not NotImplemented:
            note_call(step.name, op, (args, kwargs), result, "run on gathered inputs")
            if not _are_we_tracing():
                refused = _refused_calls(dispatcher).setdefault(op, set())
                if len(refused) >= _MOST_REFUSED_CALLS:
                    refused.clear()
                refused.add(_key_of(op_info.schema))
            return result
    return NotImplemented


def _refused_calls(dispatcher: Any) -> dict[torch._ops.OpOverload, set[object]]:
    """They are kept on the cache of plans, and so go when that is made anew."""
    return vars(dispatcher.sharding_propagator.propagate_op_sharding).setdefault("refused_calls", {})


def edit_clearing_cache(self: Any) -> None:
    # What else is kept here was planned too, and may hold a mesh whose process groups are gone.
    for kept in vars(self).keys() - {"cache"}:
        delattr(self, kept)


def _key_of(schema: OpSchema) -> object:
    """Torch's own key leaves out most arguments of an op that has no strategy."""
    return _hashable([schema.args_schema, list(schema.kwargs_schema.items())])


def _hashable(argument: object) -> object:
    return tuple(map(_hashable, argument)) if isinstance(argument, (list, tuple)) else argument


# Redistribute


def edit_before_redistributing(op_info: OpInfo, suggested_input_schema: OpSchema) -> None:
    if hasattr(suggested_input_schema, "actions"):
        suggested_input_schema = prepare(op_info, suggested_input_schema)


def prepare(op_info: OpInfo, planned: OpSchema) -> OpSchema:
    op_info.cached_plan, op_info.given_args = planned, op_info.local_args
    for action in op_info.cached_plan.actions[Stage.PREPARE]:
        planned = action(op_info, planned)
    return planned


def edit_after_redistributing(op_info: OpInfo) -> None:
    if hasattr(op_info, "cached_plan"):
        act(op_info, Stage.LAY_OUT, Stage.REMEMBER)


def act(op_info: OpInfo, *stages: Stage) -> None:
    for stage in stages:
        for action in op_info.cached_plan.actions[stage]:
            action(op_info, op_info.cached_plan, op_info.given_args)


# Run, as on stock, and write back


def edit_after_running(op_info: OpInfo) -> None:
    if hasattr(op_info, "cached_plan"):
        act(op_info, Stage.WRITE_BACK)
