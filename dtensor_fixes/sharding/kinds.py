"""The kinds of patch that change how operators are sharded. Records use them, so this does not import torch."""

from dtensor_fixes.patching.record import Extend, Register, Releases, aten, attributes

PROPAGATOR = "torch.distributed.tensor._sharding_prop:ShardingPropagator"
PROPAGATE = f"{PROPAGATOR}.propagate_op_sharding_non_cached"

# Some of these reach the propagator only in inference mode.
RESHAPING_OPS = aten("flatten ravel reshape reshape_as unflatten _unsafe_view view view_as view_copy")

_SCHEMA = "torch.distributed.tensor._op_schema"
_PLAN_ATTRIBUTES = (
    *attributes(f"{_SCHEMA}:OpSchema", "op args_schema kwargs_schema schema_info"),
    *attributes(f"{_SCHEMA}:OutputSharding", "output_spec redistribute_schema needs_redistribute"),
    *attributes("torch.distributed.tensor._dtensor_spec:DTensorSpec", "mesh placements tensor_meta"),
)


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


class Strategy(Register):
    """`by(arguments)` yields the `Option`s for one mesh dimension. It takes the place of torch's own strategy."""

    entries = "dtensor_fixes.sharding.strategies:strategy_entries"
    observer = "dtensor_fixes.sharding.effects:observe_strategy"
    filled_by = "torch.distributed.tensor"

    def __init__(self, by: str, ops: tuple[str, ...], releases: Releases | None = None) -> None:
        tables = attributes(PROPAGATOR, "op_strategy_funcs op_to_schema_info")
        super().__init__(f"{PROPAGATOR}.register_op_strategy", by, releases, reads=(*tables, *_PLAN_ATTRIBUTES))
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
