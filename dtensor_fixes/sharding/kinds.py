"""The steps and tables by which fixes change how ops are sharded. Records use them, so this does not import torch."""

from dtensor_fixes.patching.anchors import END, START, TOP_LEVEL, branch_on, raise_of, return_of, try_catching
from dtensor_fixes.patching.record import Edit, Entry, Patch, Releases, Table, Wrap, aten, attributes
from dtensor_fixes.sharding.stages import Stage

PROPAGATOR = "torch.distributed.tensor._sharding_prop:ShardingPropagator"
PROPAGATE = f"{PROPAGATOR}.propagate_op_sharding_non_cached"
HANDLER_TABLES = "dtensor_fixes.sharding.handlers:handler_tables"

# Some of these reach the propagator only in inference mode.
RESHAPING_OPS = aten("flatten ravel reshape reshape_as unflatten _unsafe_view view view_as view_copy")

DISPATCHER = "torch.distributed.tensor._dispatch:OpDispatcher"
# From 2.10 dispatch is in C++, which calls back into Python for its slow paths and for ops that write.
PYTHON_DISPATCH = Releases("2.9", "2.9")
NATIVE_DISPATCH = Releases("2.10")

EXPAND = "torch.distributed.tensor._ops.utils:expand_to_full_mesh_op_strategy"
# From 2.14 the strategies of all ops but stack, unbind and the reshapes go through that function, which takes a filter.
FULL_MESH_STRATEGIES = Releases("2.9", "2.13")
SINGLE_DIM_STRATEGIES = Releases("2.14")
# The `workaround` of a fix that consists of rules.
REVIEW_ONLY = "The strategies still offer the unsound placements; a review of the finished plan rejects them."

_SINGLE_DIM = "torch.distributed.tensor._ops.single_dim_strategy"
_SCHEMA = "torch.distributed.tensor._op_schema"
_PLAN_ATTRIBUTES = (
    *attributes(f"{_SCHEMA}:OpSchema", "op args_schema args_spec kwargs_schema schema_info"),
    *attributes(f"{_SCHEMA}:OutputSharding", "output_spec redistribute_schema needs_redistribute"),
    *attributes("torch.distributed.tensor._dtensor_spec:DTensorSpec", "mesh placements tensor_meta"),
)


_PIPELINE = "dtensor_fixes.sharding.pipeline"
_OP_INFO = attributes(f"{_SCHEMA}:OpInfo", "schema flat_args_schema local_args")
_TRY = try_catching("NotImplementedError")
_PLAN_AND_REFUSE = {
    f"{DISPATCHER}.dispatch": PYTHON_DISPATCH,
    f"{DISPATCHER}._propagate_op_sharding_dispatch_slow_path": NATIVE_DISPATCH,
}
_REDISTRIBUTE = f"{DISPATCHER}.redistribute_local_args"

# Where the pipeline joins the dispatcher. All steps that need one of these patches share it.
_BEFORE_PLANNING = tuple(
    Edit(target, f"{_PIPELINE}:edit_before_planning", releases, before=_TRY, reads=_OP_INFO)
    for target, releases in _PLAN_AND_REFUSE.items()
)
_PLANNING = (Wrap(PROPAGATE, f"{_PIPELINE}:planning_in_steps", reads=_PLAN_ATTRIBUTES),)
_BEFORE_REFUSING = tuple(
    Edit(target, f"{_PIPELINE}:edit_before_refusing", releases, before=refusal)
    for target, releases in _PLAN_AND_REFUSE.items()
    for refusal in (raise_of(without="out AssertionError RuntimeError", inside=_TRY), raise_of(using="e", inside=_TRY))
)
_AROUND_REDISTRIBUTING = (
    *_PLANNING,
    Edit(_REDISTRIBUTE, f"{_PIPELINE}:edit_before_redistributing", before=START, reads=_OP_INFO),
    Edit(_REDISTRIBUTE, f"{_PIPELINE}:edit_after_redistributing", after=END),
)
_AFTER_RUNNING = (
    Edit(
        f"{DISPATCHER}.dispatch",
        f"{_PIPELINE}:edit_after_running",
        PYTHON_DISPATCH,
        before=branch_on("output_spec", inside=TOP_LEVEL),
    ),
    Edit(
        f"{DISPATCHER}._dispatch_get_local_results_slow_path",
        f"{_PIPELINE}:edit_after_running",
        NATIVE_DISPATCH,
        before=return_of(inside=TOP_LEVEL),
    ),
)
_PATCHES_FOR_STAGE: dict[Stage, tuple[Patch, ...]] = {
    Stage.REROUTE: _BEFORE_PLANNING,
    **dict.fromkeys([Stage.NORMALIZE, Stage.AMEND, Stage.REVIEW, Stage.MARK], _PLANNING),
    Stage.FALL_BACK: _BEFORE_PLANNING + _BEFORE_REFUSING,
    **dict.fromkeys([Stage.REPLAN, Stage.PREPARE, Stage.LAY_OUT, Stage.REMEMBER], _AROUND_REDISTRIBUTING),
    Stage.WRITE_BACK: _AROUND_REDISTRIBUTING + _AFTER_RUNNING,
}

# For the fixes that keep plans of their own on torch's cache of plans.
CLEARING_OWN_PLANS = Edit(
    "torch.distributed.tensor._sharding_prop:LocalLRUCache.cache_clear",
    f"{_PIPELINE}:edit_clearing_cache",
    Releases("2.10"),
    before=START,
    may_follow=True,
)


_STEPS = Table(
    "step", PROPAGATE, "dtensor_fixes.sharding.step_entries:step_entries", "dtensor_fixes.sharding.step_entries:as_step"
)


class Step(Entry):
    """`by` takes part in one stage of the pipeline. With no `ops`, it is for every operator but `except_ops`.

    With `concerns`, the name of a class of placement, it sees only the plans in which such a placement occurs. Before
    there is a plan, `concerns` is a kind of op: "in-place" or "view".
    """

    def __init__(
        self,
        stage: Stage,
        by: str,
        ops: tuple[str, ...] = (),
        except_ops: tuple[str, ...] = (),
        concerns: str | None = None,
        releases: Releases | None = None,
    ) -> None:
        super().__init__(_STEPS, by, ops, releases)
        self.stage, self.except_ops, self.concerns = stage, except_ops, concerns
        self.brings = _PATCHES_FOR_STAGE[stage]


# `by(op, args, kwargs)` takes over every call of the op.
HANDLERS = Table(
    "handler",
    f"{DISPATCHER}.__init__",
    "dtensor_fixes.sharding.handlers:handler_entries",
    reads=attributes(DISPATCHER, "_custom_op_handlers"),
)

# `by()` returns the name and the value of an attribute that `DTensor` has only inherited so far.
ATTRIBUTES = Table(
    "attribute", "torch.distributed.tensor._api:DTensor.to_local", "dtensor_fixes.sharding.attributes:attribute_entries"
)

# `by(arguments)` yields the `Option`s for one mesh dimension. It takes the place of torch's own strategy.
STRATEGIES = Table(
    "strategy",
    f"{PROPAGATOR}.register_op_strategy",
    "dtensor_fixes.sharding.strategies:strategy_entries",
    "dtensor_fixes.sharding.effects:observe_strategy",
    reads=(*attributes(PROPAGATOR, "op_strategy_funcs op_to_schema_info"), *_PLAN_ATTRIBUTES),
)

# Likewise, but only for the calls that stock has no sound plan for, be it by a strategy or a decomposition.
MISSING_STRATEGIES = STRATEGIES._replace(
    entry="missing strategy",
    entries="dtensor_fixes.sharding.strategies:missing_strategy_entries",
    brings=_AROUND_REDISTRIBUTING,  # to guard their collectives
)

# `by(mesh, schema, input_specs, output_specs)` says whether a candidate of a single-dim strategy is sound.
# An exported filter serves all the ops that share the strategy, so it must accept the candidates of the others.
STRATEGY_FILTERS = Table(
    "strategy filter",
    f"{_SINGLE_DIM}:register_single_dim_strategy",
    "dtensor_fixes.sharding.filters:filter_entries",
    reads=(
        f"{PROPAGATOR}.op_single_dim_strategy_funcs",
        f"{_SINGLE_DIM}:_SingleDimStrategyInfo.full_mesh_strategy_filter",
    ),
    releases=SINGLE_DIM_STRATEGIES,
)

# `by(op, info)` returns the `RuntimeSchemaInfo` that an op's plans should be cached by. No `ops` means all.
CACHE_KEYS = Table(
    "cache key",
    f"{PROPAGATOR}.register_op_strategy",
    "dtensor_fixes.sharding.cache_keys:cache_key_entries",
    "dtensor_fixes.sharding.effects:observe_cache_key",
    reads=(
        f"{PROPAGATOR}.op_to_schema_info",
        *attributes(f"{_SCHEMA}:RuntimeSchemaInfo", "static_argnum static_kwargkey"),
    ),
)
