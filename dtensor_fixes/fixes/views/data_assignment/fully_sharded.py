"""Assignments to the parameters of `fully_shard`, which keeps aliases of their storage and gathers from those.

FSDP is not imported here: a program that does not use it should not pay for that.
"""

import functools
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.distributed._composable_state import _module_state_mapping
from torch.distributed.tensor._api import DTensor

# By the id of the sharded and of the unsharded parameter. A weak reference to those would make swap_tensors refuse.
_fsdp_params: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
# Under mixed precision, what a shard was before the first assignment since it was last gathered.
_precise_shards: "weakref.WeakKeyDictionary[Any, torch.Tensor]" = weakref.WeakKeyDictionary()


def index_parameters(fsdp_param: Any) -> None:
    if _precise_shards:
        _precise_shards.pop(fsdp_param, None)
    for parameter in _parameters_of(fsdp_param):
        if _fsdp_params.get(id(parameter)) is not fsdp_param:  # each all-gather comes here, and setting is slower
            _fsdp_params[id(parameter)] = fsdp_param


def fsdp_param_of(tensor: DTensor) -> Any:
    """The FSDPParam whose sharded or unsharded parameter this is, or None."""
    _index_earlier_models()
    fsdp_param = _fsdp_params.get(id(tensor))
    # The id may be that of a parameter which has since been replaced.
    is_current = fsdp_param is not None and any(parameter is tensor for parameter in _parameters_of(fsdp_param))
    return fsdp_param if is_current else None


def assign_to_sharded(fsdp_param: Any, new: DTensor) -> None:
    """Reads no value of a contiguous `new`, which may be waiting for a non-blocking copy."""
    group = _group_of(fsdp_param) if fsdp_param.sharded_state.name != "SHARDED" else None
    if group is not None and group._training_state.name != "IDLE":
        raise RuntimeError(
            "data-assignment: this parameter's module is running on its unsharded copy. Assign to the module's own "
            "attribute, or wait until its forward or backward pass is over."
        )
    parameter = fsdp_param.sharded_param
    torch.Tensor.data.__set__(parameter, new)
    parameter._local_tensor, parameter._spec = new._local_tensor.detach().contiguous(), new._spec
    fsdp_param._sharded_param_data, fsdp_param._sharding_spec = parameter._local_tensor.view(-1), new._spec
    if group is not None:
        group.reshard()  # or the next forward pass would find the old values gathered


def assign_to_unsharded(fsdp_param: Any, new: DTensor) -> None:
    """FSDP gets a new buffer to gather into, since an earlier `.data` must keep the old values."""
    parameter, shard = fsdp_param._unsharded_param, fsdp_param.sharded_param._local_tensor
    if fsdp_param.sharded_state.name != "UNSHARDED" or hasattr(shard, "fsdp_pre_all_gather"):
        raise RuntimeError(
            "data-assignment: this is the unsharded copy of a parameter, which FSDP has freed or an extension has "
            "encoded. Call reshard() on the module, and assign to the parameter that it has then."
        )
    old, [buffer] = parameter._local_tensor, fsdp_param.all_gather_outputs
    with torch.inference_mode(buffer.is_inference()), torch.no_grad():
        buffer = torch.empty_like(buffer)
        local = buffer.as_strided(old.shape, old.stride()).copy_(new._local_tensor)
        fsdp_param.all_gather_outputs, parameter._local_tensor = [buffer], local
        if shard.numel():
            _update_shard(fsdp_param, shard, _own_chunk(fsdp_param, local).to(shard.device))
    # The wrapper may have been given a placeholder's shape.
    torch.Tensor.data.__set__(parameter, DTensor(local, parameter._spec, requires_grad=False))


def _update_shard(fsdp_param: Any, shard: torch.Tensor, values: torch.Tensor) -> None:
    """An element that is left as it was gathered, or is put back to that, keeps the digits that the gather dropped."""
    if values.dtype != shard.dtype:
        if fsdp_param not in _precise_shards:
            _precise_shards[fsdp_param] = shard.clone()
        precise = _precise_shards[fsdp_param]
        values = torch.where(values == precise.to(values.dtype), precise, values.to(shard.dtype))
    shard.copy_(values)


def _own_chunk(fsdp_param: Any, unsharded: torch.Tensor) -> torch.Tensor:
    dim, rank = fsdp_param.fsdp_placement.dim, getattr(fsdp_param.mesh_info, "shard_mesh_rank", 0)
    length = fsdp_param.padded_sharded_param_size[dim]
    return torch.ops.aten.slice(unsharded, dim, rank * length, (rank + 1) * length)


def _parameters_of(fsdp_param: Any) -> list[torch.Tensor]:
    unsharded = getattr(fsdp_param, "_unsharded_param", None)  # made by the first all-gather
    return [fsdp_param.sharded_param] if unsharded is None else [fsdp_param.sharded_param, unsharded]


@functools.cache
def _index_earlier_models() -> None:
    """Those that were sharded before this fix was applied."""
    for group in _param_groups():
        for fsdp_param in group.fsdp_params:
            index_parameters(fsdp_param)


def _group_of(fsdp_param: Any) -> Any:
    return next(group for group in _param_groups() if fsdp_param in group.fsdp_params)


def _param_groups() -> Iterator[Any]:
    for reference in list(_module_state_mapping.values()):
        state = reference()
        # A module has several groups from 2.12, and then refuses to give just one.
        groups = getattr(state, "_fsdp_param_groups", None) or [getattr(state, "_fsdp_param_group", None)]
        yield from filter(None, groups)
