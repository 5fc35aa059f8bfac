"""The kinds of patch that change how operators are sharded. Records use them, so this does not import torch."""

from dtensor_fixes.patching.record import Decorate, Extend, Register, Releases, aten, attributes

PROPAGATOR = "torch.distributed.tensor._sharding_prop:ShardingPropagator"
PROPAGATE = f"{PROPAGATOR}.propagate_op_sharding_non_cached"
HANDLER_TABLES = "dtensor_fixes.sharding.rerouting:handler_tables"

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

_SCHEMA = "torch.distributed.tensor._op_schema"
_PLAN_ATTRIBUTES = (
    *attributes(f"{_SCHEMA}:OpSchema", "op args_schema args_spec kwargs_schema schema_info"),
    *attributes(f"{_SCHEMA}:OutputSharding", "output_spec redistribute_schema needs_redistribute"),
    *attributes("torch.distributed.tensor._dtensor_spec:DTensorSpec", "mesh placements tensor_meta"),
)


def guard_of_new_collectives() -> Decorate:
    """For a fix that plans where stock refuses."""
    reads = attributes(f"{_SCHEMA}:OpInfo", "flat_args_schema")
    by = "dtensor_fixes.sharding.refusals:guarding_new_collectives"
    return Decorate(f"{DISPATCHER}.redistribute_local_args", by, reads=reads)


class _Stage(Extend):
    """A step of the hook. With no `ops`, it is for every operator but `except_ops`.

    With `concerns`, the name of a class of placement, it sees only the plans in which such a placement occurs.
    """

    hook = "dtensor_fixes.sharding.hook:planning_with"
    observer = "dtensor_fixes.sharding.effects:observe_stage"

    def __init__(
        self,
        by: str,
        ops: tuple[str, ...] = (),
        except_ops: tuple[str, ...] = (),
        concerns: str | None = None,
        releases: Releases | None = None,
    ) -> None:
        super().__init__(PROPAGATE, by, releases, reads=_PLAN_ATTRIBUTES)
        self.ops, self.except_ops, self.concerns = ops, except_ops, concerns

    def options(self) -> dict[str, object]:
        return {**super().options(), "concerns": self.concerns}


class Normalize(_Stage):
    """`by(schema)` returns an equivalent schema, which the op's strategy reads correctly."""


class Amend(_Stage):
    """`by(schema, sharding)` returns the sharding with its specs or local arguments put right, or else as it is."""


class Rule(_Stage):
    """`by(plan, mesh_dim)` says whether the plan is unsound. The inputs are then replicated over that dimension."""


class Planner(_Stage):
    """`by(propagate, schema)` returns the sharding, by calling `propagate` for this schema or for others.

    There is no plan yet, so its `concerns` is a kind of op: "in-place" or "view".
    """


class Reroute(Extend):
    """`by(op, args, kwargs)` computes the result from other DTensor ops, or returns `NotImplemented`.

    It is asked only while the call has no cached plan. Records get one for each way of dispatch from `everywhere`.
    """

    hook = "dtensor_fixes.sharding.rerouting:rerouting_with"
    observer = "dtensor_fixes.sharding.effects:observe_reroute"

    @classmethod
    def everywhere(cls, by: str, ops: tuple[str, ...] = (), last: str | None = None) -> tuple["Reroute", ...]:
        reads = attributes(DISPATCHER, "_custom_op_handlers")
        patches = (
            cls(f"{DISPATCHER}.dispatch", by, PYTHON_DISPATCH, reads=reads),
            cls(
                f"{DISPATCHER}._propagate_op_sharding_dispatch_slow_path",
                by,
                NATIVE_DISPATCH._replace(last=last),
                reads=reads,
            ),
        )
        for patch in patches:
            patch.ops = ops
        return patches


class Fallback(Reroute):
    """`by(op, args, kwargs, error)` is asked likewise, once torch has failed to plan the call."""


class Handler(Register):
    """`by(op, args, kwargs)` takes over every call of the op."""

    entries = "dtensor_fixes.sharding.rerouting:handler_entries"
    filled_by = "torch.distributed.tensor"

    def __init__(self, by: str, ops: tuple[str, ...], releases: Releases | None = None) -> None:
        super().__init__(f"{DISPATCHER}.__init__", by, releases, reads=attributes(DISPATCHER, "_custom_op_handlers"))
        self.ops = ops


class Attribute(Register):
    """`by()` returns the name and the value of an attribute that `DTensor` has only inherited so far."""

    entries = "dtensor_fixes.sharding.attributes:attribute_entries"
    filled_by = "torch.distributed.tensor"

    def __init__(self, by: str, releases: Releases | None = None) -> None:
        super().__init__("torch.distributed.tensor._api:DTensor.to_local", by, releases)


class Strategy(Register):
    """`by(arguments)` yields the `Option`s for one mesh dimension. It takes the place of torch's own strategy."""

    entries = "dtensor_fixes.sharding.strategies:strategy_entries"
    observer = "dtensor_fixes.sharding.effects:observe_strategy"
    filled_by = "torch.distributed.tensor"

    def __init__(self, by: str, ops: tuple[str, ...], releases: Releases | None = None) -> None:
        tables = attributes(PROPAGATOR, "op_strategy_funcs op_to_schema_info")
        super().__init__(f"{PROPAGATOR}.register_op_strategy", by, releases, reads=(*tables, *_PLAN_ATTRIBUTES))
        self.ops = ops


class MissingStrategy(Strategy):
    """Likewise, but only for the calls that stock has no sound plan for, be it by a strategy or a decomposition."""

    entries = "dtensor_fixes.sharding.strategies:missing_strategy_entries"


class StrategyFilter(Register):
    """`by(mesh, schema, input_specs, output_specs)` says whether a candidate of a single-dim strategy is sound.

    An exported filter serves all the ops that share the strategy, so it must accept the candidates of the others.
    """

    entries = "dtensor_fixes.sharding.filters:filter_entries"
    filled_by = "torch.distributed.tensor"

    def __init__(self, by: str, ops: tuple[str, ...]) -> None:
        module = "torch.distributed.tensor._ops.single_dim_strategy"
        reads = (
            f"{PROPAGATOR}.op_single_dim_strategy_funcs",
            f"{module}:_SingleDimStrategyInfo.full_mesh_strategy_filter",
        )
        super().__init__(f"{module}:register_single_dim_strategy", by, SINGLE_DIM_STRATEGIES, reads=reads)
        self.ops = ops


class CacheKey(Register):
    """`by(op, info)` returns the `RuntimeSchemaInfo` that an op's plans should be cached by. No `ops` means all."""

    entries = "dtensor_fixes.sharding.cache_keys:cache_key_entries"
    observer = "dtensor_fixes.sharding.effects:observe_cache_key"
    filled_by = "torch.distributed.tensor"

    def __init__(self, by: str, ops: tuple[str, ...] = (), releases: Releases | None = None) -> None:
        fields = attributes(f"{_SCHEMA}:RuntimeSchemaInfo", "static_argnum static_kwargkey")
        reads = f"{PROPAGATOR}.op_to_schema_info", *fields
        super().__init__(f"{PROPAGATOR}.register_op_strategy", by, releases, reads=reads)
        self.ops = ops
