"""Checks the plan that sharding propagation made for an op, and has an unsound one made again.

Any op is right on a mesh dimension over which its inputs are replicated. So a fix only has to say where a plan is
unsound: the inputs are then reduced or gathered over that mesh dimension first, and torch plans the rest as usual.
Plans are cached, so none of this runs when an op repeats. A rule sees only what all ranks share, never local data.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.distributed.tensor.placement_types import Placement, Replicate, _StridedShard

Propagate = Callable[[Any, OpSchema], OutputSharding]

# As `Plan.name` has them. Some reach the propagator only in inference mode.
RESHAPING_OPS = (
    "flatten",
    "ravel",
    "reshape",
    "reshape_as",
    "unflatten",
    "unsafe_view",
    "view",
    "view_as",
    "view_copy",
)


class Plan(NamedTuple):
    """The plan of one op, or of one element of a foreach op."""

    schema: OpSchema
    given: list[DTensorSpec]  # the inputs as they were passed
    used: list[DTensorSpec]  # the same inputs as the local op gets them
    outputs: list[DTensorSpec]
    positions: list[int]  # of these inputs among all of the op's

    @property
    def name(self) -> str:
        """The op without its variants: "add" for aten.add.Tensor, aten.add_.Tensor and aten._foreach_add.List."""
        return self.schema.op._schema.name.partition("::")[2].removeprefix("_foreach").strip("_")

    def argument(self, index: int, default: Any = None) -> Any:
        return self.schema.args_schema[index] if index < len(self.schema.args_schema) else default


def replanning(propagate: Propagate, is_unsound: Callable[[Plan, int], bool]) -> Propagate:
    """`propagate`, but it returns no plan for which `is_unsound(plan, mesh_dim)`."""

    @functools.wraps(propagate)
    def propagate_soundly(self: Any, op_schema: OpSchema) -> OutputSharding:
        schema, sharding = op_schema, propagate(self, op_schema)
        while remedy := _next_remedy(schema, sharding, is_unsound):
            schema = _replicate_inputs(schema, remedy)
            sharding = propagate(self, schema)
        return sharding if schema is op_schema else _starting_from(op_schema, schema, sharding)

    return propagate_soundly


def specs_in(tree: object) -> list[DTensorSpec]:
    if isinstance(tree, (list, tuple)):
        return [spec for branch in tree for spec in specs_in(branch)]
    return [tree] if isinstance(tree, DTensorSpec) else []


def with_specs(tree: Any, specs: list[DTensorSpec]) -> Any:
    """`tree` with `specs` in the places of those that `specs_in` finds."""
    remaining = iter(specs)

    def substitute(branch: Any) -> Any:
        if isinstance(branch, DTensorSpec):
            return next(remaining)
        return type(branch)(map(substitute, branch)) if specs_in(branch) else branch

    return substitute(tree)


def with_input_specs(schema: OpSchema, specs: list[DTensorSpec]) -> OpSchema:
    return with_args(schema, with_specs(schema.args_schema, specs))


def with_args(schema: OpSchema, args: tuple[Any, ...]) -> OpSchema:
    return OpSchema(schema.op, args, schema.kwargs_schema, schema.schema_info)


def with_placement(spec: DTensorSpec, mesh_dim: int, placement: Placement) -> DTensorSpec:
    placements = (*spec.placements[:mesh_dim], placement, *spec.placements[mesh_dim + 1 :])
    options = {}
    if hasattr(spec, "use_strided_shard_as_shard_order") and any(isinstance(p, _StridedShard) for p in placements):
        options["use_strided_shard_as_shard_order"] = spec.use_strided_shard_as_shard_order
    return DTensorSpec(spec.mesh, placements, spec.tensor_meta, **options)


def plans_of(schema: OpSchema, sharding: OutputSharding) -> Iterator[Plan]:
    given = specs_in(schema.args_schema)
    redistributed = sharding.redistribute_schema if sharding.needs_redistribute else None
    used = specs_in(redistributed.args_schema) if redistributed else given
    outputs = specs_in(sharding.output_spec)

    groups = [(list(range(len(given))), outputs)]
    if schema.op._schema.name.startswith("aten::_foreach_"):
        # An in-place foreach op returns nothing: its results are its first list.
        groups = [(positions, [(outputs or used)[n]]) for n, positions in enumerate(_foreach_positions(schema))]
    for positions, results in groups:
        # An op may take a replicated scalar from another mesh.
        positions = [n for n in positions if given[n].mesh == given[positions[0]].mesh]
        # Up to 2.11, the plan for constant_pad_nd has one placement whatever the mesh.
        if positions and results and len(results[0].placements) == given[positions[0]].mesh.ndim:
            yield Plan(schema, [given[n] for n in positions], [used[n] for n in positions], results, positions)


def _foreach_positions(schema: OpSchema) -> list[list[int]]:
    counts = [count for argument in schema.args_schema if (count := len(specs_in(argument)))]
    starts = [sum(counts[:n]) for n in range(len(counts))]
    # A single tensor goes with every element of the lists.
    return [[start + element % count for start, count in zip(starts, counts)] for element in range(max(counts))]


def _next_remedy(
    schema: OpSchema, sharding: OutputSharding, is_unsound: Callable[[Plan, int], bool]
) -> list[tuple[int, int]]:
    """The (input, mesh dimension) pairs to replicate next; none if all is sound."""
    pairs = []
    for plan in plans_of(schema, sharding):
        mesh_dims = [mesh_dim for mesh_dim in range(plan.given[0].mesh.ndim) if is_unsound(plan, mesh_dim)]
        if mesh_dims:
            pairs += _cheapest_remedy(plan, mesh_dims)
    return pairs


def _cheapest_remedy(plan: Plan, mesh_dims: list[int]) -> list[tuple[int, int]]:
    """One mesh dimension at a time, and a reduction before a gather: that is often enough for the others too."""
    for wanted in (lambda placement: placement.is_partial(), lambda placement: not placement.is_replicate()):
        for mesh_dim in mesh_dims:
            inputs = [n for n, spec in zip(plan.positions, plan.given) if wanted(spec.placements[mesh_dim])]
            if inputs:
                return [(n, mesh_dim) for n in inputs]
    raise RuntimeError(
        f"{plan.schema.op} cannot produce a result with placements {plan.outputs[0].placements}. "
        "Redistribute the tensor that it writes to, so that it has no pending reduction."
    )


def _replicate_inputs(schema: OpSchema, pairs: list[tuple[int, int]]) -> OpSchema:
    specs = specs_in(schema.args_schema)
    for position, mesh_dim in pairs:
        specs[position] = with_placement(specs[position], mesh_dim, Replicate())
    return with_input_specs(schema, specs)


def _starting_from(given: OpSchema, planned: OpSchema, sharding: OutputSharding) -> OutputSharding:
    """`sharding`, which was made for the inputs of `planned`, as a plan for those of `given`."""
    target = sharding.redistribute_schema if sharding.needs_redistribute else planned
    output_spec = sharding.output_spec
    if given.is_inplace_op() and isinstance(output_spec, DTensorSpec):
        output_spec = specs_in(given.args_schema)[0]  # the result is written back in the form that the tensor had
    return dataclasses.replace(sharding, output_spec=output_spec, redistribute_schema=target, needs_redistribute=True)
