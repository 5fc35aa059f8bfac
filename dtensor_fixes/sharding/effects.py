"""Records the effects of the kinds of patch in this package, so that their fixes need not.

What fixes do to a plan is collected while it is made, and recorded with the plan that comes out in the end.
"""

import functools
import logging
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch
from torch.distributed._functional_collectives import _are_we_tracing
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.distributed.tensor.placement_types import Placement
from torch.utils._pytree import tree_leaves

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.patching.locations import remember_forward_line
from dtensor_fixes.patching.record import Entry
from dtensor_fixes.sharding.kinds import MISSING_STRATEGIES
from dtensor_fixes.sharding.labels import label_of_placements
from dtensor_fixes.sharding.plans import local_schema, specs_in

Function = Callable[..., Any]

_MOST_LISTED = 4
_MOST_STOCK_KEYS = 10_000


class _ThisThread(threading.local):
    def __init__(self) -> None:
        # For each plan under way, what each fix has done to it. All but the first are trials, which torch makes for the
        # steps of a decomposition.
        self.plans: list[dict[str, str]] = []
        self.schemas: list[OpSchema] = []


_logger = logging.getLogger(__name__)
_this_thread = _ThisThread()
# For each op whose cache key a fix has changed: that fix, and what stock keys the op by.
_stock_infos: dict[torch._ops.OpOverload, tuple[str, Any]] = {}
_results_by_stock_key: dict[int, str] = {}


def noting_plans(propagate: Function) -> Function:
    @functools.wraps(propagate)
    def propagate_and_note(self: Any, op_schema: OpSchema) -> OutputSharding:
        changes: dict[str, str] = {}
        is_trial, sharding = bool(_this_thread.plans), None
        _this_thread.plans.append(changes)
        _this_thread.schemas.append(op_schema)
        try:
            sharding = propagate(self, op_schema)
            return sharding
        finally:
            _this_thread.plans.pop()
            _this_thread.schemas.pop()
            if not is_trial:
                remember_forward_line(op_schema.op)
                if sharding is not None:
                    changes.update(_spared_a_stale_plan(op_schema, sharding))
                for fix_id, what in changes.items():
                    note_effect(fix_id, op_schema.op, f"{what}: {_describe_plan(op_schema, sharding)}")

    return propagate_and_note


def note_step(fix_id: str, schema: OpSchema, what: str, mesh_dim: int | None = None) -> None:
    where = "" if mesh_dim is None else f" on mesh dimension {mesh_dim}"
    _logger.debug("%s: %s: %s%s", fix_id, schema, what, where)
    _note_change(fix_id, what)


def observe_strategy(fix_id: str, patch: Entry, code: Function) -> Function:
    is_missing_on_stock = patch.table is MISSING_STRATEGIES

    @functools.wraps(code)
    def strategy(arguments: Any) -> Any:
        specs = specs_in(list(arguments.values()))
        if is_missing_on_stock or not all(spec.is_replicated() for spec in specs):
            if _this_thread.plans:
                _note_change(fix_id, "planned by this fix's strategy")
            elif specs[0].mesh.size() > 1:  # No fix that needs the pipeline is enabled.
                note_effect(fix_id, " or ".join(patch.ops), f"planned by this fix's strategy: {_describe(specs)}")
        return code(arguments)

    strategy.fix_id = fix_id  # type: ignore[attr-defined]
    return strategy


def observe_cache_key(fix_id: str, patch: Entry, code: Function) -> Function:
    def rekey(op: torch._ops.OpOverload, info: Any) -> Any:
        if (wanted := code(op, info)) != info:
            _stock_infos.setdefault(op, (fix_id, info))
        return wanted

    return rekey


def note_call(fix_id: str, op: object, inputs: Any, results: Any, what: str) -> None:
    """For a fix that has DTensors in hand."""
    before, after = ([each._spec for each in tree_leaves(tree) if hasattr(each, "_spec")] for tree in (inputs, results))
    note_effect(fix_id, op, f"{what}: {_describe(before)} -> {_describe(after)}")


def note_move(fix_id: str, op: object, source: DTensorSpec, target: DTensorSpec, what: str) -> None:
    """For a fix that redistributes, or changes how that is done."""
    note_effect(fix_id, op, f"{what}: {_describe([source])} -> {_describe([target])}")


def note_if_sharded(fix_id: str, op: object, dims: Collection[int], what: str) -> None:
    """For a change to a strategy's options, which matters only to a call with an input sharded along one of `dims`."""
    if not _this_thread.schemas:  # No fix that needs the pipeline is enabled, so the call is not known.
        if dims:
            note_effect(fix_id, op, what)
        return
    placements = [each for spec in specs_in(_this_thread.schemas[-1].args_schema) for each in spec.placements]
    if any(getattr(each, "dim", None) in dims for each in placements):
        _note_change(fix_id, what)


def note_dropped(fix_id: str, op: object, inputs: Sequence[DTensorSpec], what: str) -> None:
    """For a candidate that is no longer offered, which is taken to matter if it leaves a split input as it is."""
    if not _this_thread.schemas:  # No fix that needs the pipeline is enabled, so the call is not known.
        note_effect(fix_id, op, what)
        return
    pairs = zip(specs_in(_this_thread.schemas[-1].args_schema), inputs)
    if any(given.placements == used.placements and not given.is_replicated() for given, used in pairs):
        _note_change(fix_id, what)


def _note_change(fix_id: str, what: str) -> None:
    if _this_thread.plans:
        _this_thread.plans[-1].setdefault(fix_id, what)


def _spared_a_stale_plan(schema: OpSchema, sharding: OutputSharding) -> dict[str, str]:
    if schema.op not in _stock_infos or _are_we_tracing():  # Traced plans are not cached.
        return {}
    if len(_results_by_stock_key) >= _MOST_STOCK_KEYS:
        _results_by_stock_key.clear()
    fix_id, info = _stock_infos[schema.op]
    key = hash(OpSchema(schema.op, schema.args_schema, schema.kwargs_schema, info))
    result = str([(spec.placements, spec.tensor_meta) for spec in specs_in(sharding.output_spec)])
    is_stale_on_stock = _results_by_stock_key.setdefault(key, result) != result
    return {fix_id: "planned anew, where stock reuses the plan of another call"} if is_stale_on_stock else {}


def _describe_plan(schema: OpSchema, sharding: OutputSharding | None) -> str:
    given = specs_in(schema.args_schema)
    if sharding is None:
        return f"{_describe(given)} is refused"
    used = specs_in(local_schema(schema, sharding).args_schema)
    text = f"{_describe(given)} -> {_describe(specs_in(sharding.output_spec))}"
    collectives = dict.fromkeys(each for pair in zip(given, used) for each in _collectives(*pair))
    return f"{text}, after {' and '.join(collectives)}" if collectives else text


def _collectives(given: DTensorSpec, used: DTensorSpec) -> Iterator[str]:
    for mesh_dim, (before, after) in enumerate(zip(given.placements, used.placements)):
        if before != after and not before.is_replicate():
            yield f"{_collective(before, after)} over mesh dimension {mesh_dim}"


def _collective(before: Placement, after: Placement) -> str:
    if before.is_partial():
        return "a reduce-scatter" if hasattr(after, "dim") else "an all-reduce"
    return "an all-to-all" if hasattr(after, "dim") else "an all-gather"


def _describe(specs: Sequence[DTensorSpec]) -> str:
    listed = [label_of_placements(spec.placements) for spec in specs[:_MOST_LISTED]]
    return ", ".join(listed + ["..."] * (len(specs) > _MOST_LISTED)) or "nothing"
