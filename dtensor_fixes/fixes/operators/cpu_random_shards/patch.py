from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import _are_we_tracing
from torch.distributed.tensor import _random
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpInfo, OpSchema, OutputSharding

from dtensor_fixes.fixes.operators.cpu_random_shards.seeds import repeats_first_rank, seedings
from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.meeting import timeout_of
from dtensor_fixes.sharding.plans import local_schema, named_arguments
from dtensor_fixes.sharding.shard_sizes import local_shape, sharded_dims


def count_seeding() -> None:
    seedings[0] += 1


def pass_generator_on(op_info: OpInfo, maybe_user_generator: torch.Generator | None) -> None:
    # With no tracker, nothing else would use it.
    if maybe_user_generator is not None and _random._rng_tracker is None:
        op_info.local_kwargs["generator"] = maybe_user_generator


def entering_own_stream(schema: OpSchema, sharding: OutputSharding) -> Callable[..., None] | None:
    return _enter_own_stream if _sharding_mesh_dims(local_schema(schema, sharding).args_spec[0]) else None


def leaving_own_stream(schema: OpSchema, sharding: OutputSharding) -> Callable[..., None] | None:
    return _leave_own_stream if _sharding_mesh_dims(local_schema(schema, sharding).args_spec[0]) else None


def _sharding_mesh_dims(spec: DTensorSpec) -> list[int]:
    """None unless the mesh is one of CPUs."""
    if spec.mesh.device_type != "cpu":
        return []
    dims = enumerate(sharded_dims(spec))
    return [mesh_dim for mesh_dim, dim in dims if dim is not None and spec.mesh.size(mesh_dim) > 1]


def _enter_own_stream(op_info: OpInfo, planned: OpSchema, given_args: Sequence[Any]) -> None:
    spec, local = planned.args_spec[0], op_info.local_args[0]
    if _are_we_tracing() or local.is_meta or _random._rng_tracker is not None:
        return
    arguments = named_arguments(planned.op, op_info.local_args, op_info.local_kwargs)
    if arguments.get("train") is False or arguments.get("training") is False:
        return
    generator = arguments.get("generator") or torch.default_generator
    own = list(spec.mesh.get_coordinate())
    repeated = list(own)  # the coordinate of the rank whose values this one would draw
    for mesh_dim in _sharding_mesh_dims(spec):
        group = spec.mesh.get_group(mesh_dim)
        if dist.get_backend(group) == "fake":
            return
        if repeats_first_rank(group, generator.initial_seed(), timeout_of(spec.mesh, mesh_dim)):
            repeated[mesh_dim] = 0
    if repeated == own:
        return
    note_effect("cpu-random-shards", planned.op, f"a shard of {spec.placements} is drawn from a stream of its own")

    # The seed follows from the state, so a recomputed dropout gets its first mask, and replicas get the same.
    state_before = generator.get_state()
    seed = int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))
    generator.set_state(state_before)
    # The first rank draws as on stock. Doing as it does keeps the generators in step, also after uneven shards.
    _draw_and_discard(planned.op, op_info, spec, local_shape(spec, repeated))
    op_info.generator_to_restore = generator, generator.get_state()
    generator.manual_seed(hash((seed, *(mine - other for mine, other in zip(own, repeated)))))


def _draw_and_discard(op: torch._ops.OpOverload, op_info: OpInfo, spec: DTensorSpec, shape: list[int]) -> None:
    """Ones are valid as probabilities too."""
    local, *others = op_info.local_args
    others = [arg.new_ones(shape) if isinstance(arg, torch.Tensor) else arg for arg in others]
    op(_laid_out_alike(local, spec, shape).fill_(1), *others, **op_info.local_kwargs)


def _laid_out_alike(local: torch.Tensor, spec: DTensorSpec, shape: list[int]) -> torch.Tensor:
    """How much of the stream a kernel takes depends on whether its tensor is contiguous."""
    if list(local.shape) == shape and 0 not in local.stride():
        return torch.empty_strided(shape, local.stride(), dtype=local.dtype, device="cpu")
    whole = torch.empty_strided(spec.shape, spec.stride, device="meta")
    order = sorted(range(whole.ndim), key=whole.stride, reverse=True)
    if whole.permute(order).is_contiguous():
        return torch.empty_permuted(shape, order, dtype=local.dtype, device="cpu")
    with_gaps = torch.empty_permuted([*shape, 2], [*order, whole.ndim], dtype=local.dtype, device="cpu")
    return with_gaps[..., 0]


def _leave_own_stream(op_info: OpInfo, planned: OpSchema, given_args: Sequence[Any]) -> None:
    if hasattr(op_info, "generator_to_restore"):
        generator, state = op_info.generator_to_restore
        generator.set_state(state)
