from typing import Any

import torch

from dtensor_fixes.patching.effects import note_effect


def line_up_with_deferred_grads(
    self: Any, fsdp_params_with_grad: list[Any], unsharded_grads: list[torch.Tensor]
) -> None:
    # With no new gradients, the deferred ones need a reduction only if it is the last.
    if self._partial_reduce_output is not None and (unsharded_grads or self.all_reduce_grads):
        fsdp_params_with_grad, unsharded_grads = _include_deferred_params(self, fsdp_params_with_grad, unsharded_grads)
    if unsharded_grads and not self.all_reduce_grads:
        self._partial_reduce_params = fsdp_params_with_grad


def _include_deferred_params(
    group: Any, used_params: list[Any], grads: list[torch.Tensor]
) -> tuple[list[Any], list[torch.Tensor]]:
    """Gives this reduce-scatter and the buffer that awaits the all-reduce the same parameters, in the same order."""
    deferred_params = getattr(group, "_partial_reduce_params", used_params)
    if deferred_params == used_params:
        return used_params, grads
    note_effect("deferred-all-reduce", "backward", "microbatches that use different parameters are lined up")
    grad_of = dict(zip(used_params, grads))
    dtype = grads[0].dtype if grads else group._partial_reduce_output.dtype
    for fsdp_param in deferred_params:
        if fsdp_param not in grad_of:
            grad_of[fsdp_param] = torch.zeros(fsdp_param._orig_size, dtype=dtype, device=group.device)
    # The reduction frees the gradients by emptying its own list.
    grads.clear()
    all_params = [fsdp_param for fsdp_param in group.fsdp_params if fsdp_param in grad_of]
    if all_params != deferred_params:
        _grow_deferred_buffer(group, deferred_params, all_params)
    return all_params, [grad_of[fsdp_param] for fsdp_param in all_params]


def _grow_deferred_buffer(group: Any, old_params: list[Any], new_params: list[Any]) -> None:
    # The buffer is written, read and freed on the reduce-scatter stream.
    stream = group.comm_ctx.reduce_scatter_stream
    stream.wait_stream(group.device_handle.current_stream())
    with group.device_handle.stream(stream):
        old_buffer = group._partial_reduce_output
        old_sizes = [fsdp_param.padded_sharded_param_size.numel() for fsdp_param in old_params]
        old_shards = dict(zip(old_params, old_buffer.split(old_sizes)))
        shards = []
        for fsdp_param in new_params:
            if fsdp_param in old_shards:
                shards.append(old_shards[fsdp_param])
            else:
                shards.append(old_buffer.new_zeros(fsdp_param.padded_sharded_param_size.numel()))
        group._partial_reduce_output = torch.cat(shards)
