"""Reads the `OutputSharding` that propagation made for an op, and builds the schemas and specs for another."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._prims_common import make_contiguous_strides_for
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.distributed.tensor.placement_types import Placement, Replicate, _StridedShard
from torch.utils._pytree import tree_map_only


class Plan(NamedTuple):
    """What propagation decided for one op, or for one element of a foreach op."""

    schema: OpSchema
    given: list[DTensorSpec]  # the inputs as they were passed
    used: list[DTensorSpec]  # the same inputs as the local op gets them
    outputs: list[DTensorSpec]
    positions: list[int]  # of these inputs among all of the op's

    def argument(self, name: str) -> Any:
        return named_arguments(self.schema.op, self.schema.args_schema, self.schema.kwargs_schema)[name]


def named_arguments(op: torch._ops.OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {argument.name: argument.default_value for argument in op._schema.arguments}
    return {**defaults, **dict(zip(defaults, args)), **kwargs}


def is_view(schema: OpSchema) -> bool:
    """`_unsafe_view` hides its aliasing from autograd, but is planned as a view."""
    return schema.is_view_op() or schema.op is torch.ops.aten._unsafe_view.default


def _is_spec(value: object) -> bool:
    return isinstance(value, DTensorSpec)


def specs_in(tree: object) -> list[DTensorSpec]:
    """Each plan is searched several times, for which `tree_leaves` is too slow."""
    if isinstance(tree, (list, tuple)):
        return [spec for branch in tree for spec in specs_in(branch)]
    return [tree] if isinstance(tree, DTensorSpec) else []


def with_specs(tree: Any, specs: list[DTensorSpec]) -> Any:
    """`tree` with `specs` in the places of those that `specs_in` finds."""
    remaining = iter(specs)
    # torch.export registers DTensorSpec as a constant, which has no leaves.
    return tree_map_only(DTensorSpec, lambda _: next(remaining), tree, is_leaf=_is_spec)


def with_input_specs(schema: OpSchema, specs: list[DTensorSpec]) -> OpSchema:
    return with_args(schema, with_specs(schema.args_schema, specs))


def with_args(schema: OpSchema, args: tuple[Any, ...]) -> OpSchema:
    return OpSchema(schema.op, args, schema.kwargs_schema, schema.schema_info)


def with_placement(spec: DTensorSpec, mesh_dim: int, placement: Placement) -> DTensorSpec:
    return with_placements(spec, (*spec.placements[:mesh_dim], placement, *spec.placements[mesh_dim + 1 :]))


def with_placements(spec: DTensorSpec, placements: Sequence[Placement]) -> DTensorSpec:
    options = {}
    if hasattr(spec, "use_strided_shard_as_shard_order") and any(isinstance(p, _StridedShard) for p in placements):
        options["use_strided_shard_as_shard_order"] = spec.use_strided_shard_as_shard_order
    return DTensorSpec(spec.mesh, tuple(placements), spec.tensor_meta, **options)


def local_schema(schema: OpSchema, sharding: OutputSharding) -> OpSchema:
    """The schema with the inputs as the local op gets them."""
    return sharding.redistribute_schema if sharding.needs_redistribute else schema


def with_local_arguments(schema: OpSchema, sharding: OutputSharding, **values: Any) -> OutputSharding:
    """`sharding`, with other values for the named positional arguments in the call on local tensors."""
    planned = local_schema(schema, sharding)
    names = [argument.name for argument in schema.op._schema.arguments]
    args = tuple(values.get(name, value) for name, value in zip(names, planned.args_schema))
    changes = {"needs_redistribute": True, "use_val_from_redistribute_schema": True}
    return dataclasses.replace(sharding, redistribute_schema=with_args(planned, args), **changes)


def starting_from(planned: OpSchema, sharding: OutputSharding) -> OutputSharding:
    """`sharding`, which was made for the inputs of `planned`, as a plan for inputs in any placements."""
    return dataclasses.replace(sharding, redistribute_schema=local_schema(planned, sharding), needs_redistribute=True)


def contiguous_spec(
    mesh: DeviceMesh, placements: Sequence[Placement], shape: Sequence[Any], dtype: torch.dtype
) -> DTensorSpec:
    meta = TensorMeta(torch.Size(shape), make_contiguous_strides_for(tuple(shape)), dtype)
    return DTensorSpec(mesh, tuple(placements), meta)


def replicated_spec_of(tensor: torch.Tensor, mesh: DeviceMesh) -> DTensorSpec:
    return DTensorSpec(mesh, (Replicate(),) * mesh.ndim, TensorMeta(tensor.shape, tensor.stride(), tensor.dtype))


def replicated(spec: DTensorSpec) -> DTensorSpec:
    return with_placements(spec, [Replicate()] * len(spec.placements))


def reduced(spec: DTensorSpec) -> DTensorSpec:
    return with_placements(spec, [Replicate() if each.is_partial() else each for each in spec.placements])


def plans_of(schema: OpSchema, sharding: OutputSharding) -> Iterator[Plan]:
    given, outputs = specs_in(schema.args_schema), specs_in(sharding.output_spec)
    used = given
    if sharding.needs_redistribute:
        used = list(map(_on_every_mesh_dim, specs_in(sharding.redistribute_schema.args_schema), given))

    groups = [(list(range(len(given))), outputs)]
    if schema.op._schema.name.startswith("aten::_foreach_"):
        # An in-place foreach op returns nothing: its results are its first list.
        groups = [(positions, [(outputs or used)[n]]) for n, positions in enumerate(_foreach_positions(schema))]
    for positions, results in groups:
        # An op may take a replicated scalar from another mesh.
        positions = [n for n in positions if given[n].mesh == given[positions[0]].mesh]
        if positions and results and len(results[0].placements) == len(given[positions[0]].placements):
            yield Plan(schema, [given[n] for n in positions], [used[n] for n in positions], results, positions)


def _on_every_mesh_dim(used: DTensorSpec, given: DTensorSpec) -> DTensorSpec:
    """Some strategies list one placement whatever the mesh. The other mesh dimensions stay as they are."""
    if len(used.placements) >= len(given.placements):
        return used
    return with_placements(given, (*used.placements, *given.placements[len(used.placements) :]))


def _foreach_positions(schema: OpSchema) -> list[list[int]]:
    counts = [count for argument in schema.args_schema if (count := len(specs_in(argument)))]
    starts = [sum(counts[:n]) for n in range(len(counts))]
    # A single tensor goes with every element of the lists.
    return [[start + element % count for start, count in zip(starts, counts)] for element in range(max(counts))]
