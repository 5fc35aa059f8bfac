from collections.abc import Sequence
from typing import Any

import torch

from dtensor_fixes.patching.effects import note_effect

Grads = tuple[torch.Tensor | None, ...]


def zeros_like_unused_inputs(self: Any, bwd_chunk_id: int, grads_input: Grads) -> None:
    # The stage before waits for a gradient for everything that it has sent.
    if not self.is_first:
        grads_input = _with_zeros_like(grads_input, list(map(_tracked_buffer, self.args_recv_info[bwd_chunk_id])))


def allow_unused_inputs(
    stage_outputs_or_loss: list[torch.Tensor], input_values: list[torch.Tensor], output_grads: list[torch.Tensor]
) -> Grads:
    return _input_gradients(stage_outputs_or_loss, input_values, output_grads)


def zeros_as_agreed(self: Any, grads_input: Grads) -> None:
    # The stage before waits for every gradient that has metadata, whether this microbatch has used the input or not.
    if not self.is_first:
        grads_input = _with_zeros_of(grads_input, self._stage_meta.input_grads, self.device)


def always() -> bool:
    return True


def expect_zeros_for_unused_inputs(input_grads: Grads, fwd_inputs: Sequence[torch.Tensor]) -> None:
    # Another microbatch may use the input.
    input_grads = _with_zeros_like(input_grads, [inp if inp.requires_grad else None for inp in fwd_inputs])


def _tracked_buffer(recv_info: Any) -> torch.Tensor | None:
    """None for an activation that autograd should have followed and did not: its gradient is unknown, not zero."""
    buffer = getattr(recv_info, "buffer", None)
    if buffer is not None and (buffer.is_floating_point() or buffer.is_complex()) and not buffer.requires_grad:
        return None
    return buffer


def _input_gradients(outputs: list[torch.Tensor], inputs: list[torch.Tensor], grads: list[torch.Tensor]) -> Grads:
    if not inputs:
        return ()
    return torch.autograd.grad(outputs, inputs, grads, retain_graph=True, materialize_grads=True)


def _with_zeros_like(grads: Grads, inputs: Sequence[torch.Tensor | None]) -> Grads:
    filled = list(grads)
    for index, (grad, tensor) in enumerate(zip(grads, inputs)):
        if grad is None and tensor is not None:
            note_effect("unused-stage-input", "pipeline", f"the gradient of input {index} is zeros")
            filled[index] = torch.zeros_like(tensor)
    return tuple(filled)


def _with_zeros_of(grads: Grads, metas: Sequence[Any], device: torch.device) -> Grads:
    filled = list(grads)
    for index, (grad, meta) in enumerate(zip(grads, metas)):
        if grad is None and meta is not None:
            note_effect("unused-stage-input", "pipeline", f"the gradient of input {index} is zeros")
            # Of a DTensor, this is the local tensor, which is what gets sent.
            filled[index] = torch.empty_strided(meta.shape, meta.stride, dtype=meta.dtype, device=device).zero_()
    return tuple(filled)
