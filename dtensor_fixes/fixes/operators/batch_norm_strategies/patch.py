"""Channels do not depend on each other. In evaluation no two elements do, since the statistics are given."""

from collections.abc import Callable, Iterator

from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpInfo, OpSchema, OutputSharding
from torch.distributed.tensor.placement_types import Partial, Placement, Replicate, Shard

from dtensor_fixes.geometry import is_known
from dtensor_fixes.sharding.plans import Plan
from dtensor_fixes.sharding.refusals import plan_where_stock_refuses
from dtensor_fixes.sharding.shard_sizes import has_empty_shard, sharded_dim
from dtensor_fixes.sharding.strategies import Arguments, Option, tensors_among

_CHANNELS = 1
_IMAGES = ("input", "grad_out", "grad_output")
_RESERVES = ("reserve", "reserveSpace")
_SAVED_STATISTICS = (5, 6)  # their positions in native_batch_norm_backward


def batch_norm_by_channel(arguments: Arguments) -> Iterator[Option]:
    # In evaluation the saved statistics are reported to be empty.
    saved = Shard(0) if arguments.get("training") else Replicate()
    yield Option((Shard(_CHANNELS), saved, saved), _inputs_by_channel(arguments))


def batch_norm(arguments: Arguments) -> Iterator[Option]:
    yield from batch_norm_by_channel(arguments)
    if not arguments.get("training"):
        for dim in _other_than_channels(arguments):
            yield Option((Shard(dim), Replicate(), Replicate()), {"input": Shard(dim)})


def reserving_batch_norm_by_channel(arguments: Arguments) -> Iterator[Option]:
    """`_batch_norm_with_update` has no flag, and always trains."""
    yield from map(_with_reserve, batch_norm_by_channel({"training": True, **arguments}))


def reserving_batch_norm(arguments: Arguments) -> Iterator[Option]:
    yield from map(_with_reserve, batch_norm(arguments))


def batch_norm_backward(arguments: Arguments) -> Iterator[Option]:
    """The ops of cuDNN and MIOpen have no flag, and serve only in training."""
    yield Option((Shard(_CHANNELS), Shard(0), Shard(0)), _inputs_by_channel(arguments))
    if not arguments.get("train", arguments.get("update", True)):
        for dim in _other_than_channels(arguments):
            yield Option((Shard(dim), Partial(), Partial()), dict.fromkeys(_IMAGES, Shard(dim)))


def _inputs_by_channel(arguments: Arguments) -> dict[str, Placement]:
    inputs: dict[str, Placement] = {}
    for name, spec in tensors_among(arguments).items():
        if name in _IMAGES:
            inputs[name] = Shard(_CHANNELS)
        elif name not in _RESERVES and not _is_reported_empty(spec):
            inputs[name] = Shard(0)
    return inputs


def _other_than_channels(arguments: Arguments) -> list[int]:
    return [dim for dim in range(arguments["input"].ndim) if dim != _CHANNELS]


def _with_reserve(option: Option) -> Option:
    """The reserve is cuDNN's own scratch space, which each rank hands to its backward kernel as it is."""
    return Option((*option.results, Replicate()), option.inputs)


def _is_reported_empty(vector: DTensorSpec | None) -> bool:
    return vector is not None and is_known(vector.shape[0] == 0)


def as_refused_by_stock(schema: OpSchema) -> OpSchema:
    plan_where_stock_refuses("batch-norm-strategies")
    return schema


def leaves_rank_without_elements(plan: Plan, mesh_dim: int) -> bool:
    """The kernels refuse an empty tensor, which the composite op never passes them."""
    dim = sharded_dim(plan.used[0], mesh_dim)
    return dim is not None and has_empty_shard(plan.used[0], dim)


def dropping_unreported_statistics(schema: OpSchema, sharding: OutputSharding) -> Callable[..., OpSchema] | None:
    """In evaluation CUDA saves statistics where the spec, which was made for a CPU, reports none.

    They are those of the channels that the rank had in the forward pass, and cannot be redistributed. Without them the
    kernel goes by the running statistics.
    """
    unreported = [position for position in _SAVED_STATISTICS if _is_reported_empty(schema.args_schema[position])]
    if not unreported or not sharding.needs_redistribute:
        return None

    def drop(op_info: OpInfo, planned: OpSchema) -> OpSchema:
        local_args = list(op_info.local_args)
        for position in unreported:
            local_args[position] = local_args[position].new_empty(0)
        op_info.local_args = tuple(local_args)
        return planned

    return drop
