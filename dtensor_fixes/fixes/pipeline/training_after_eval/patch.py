from typing import Any

from dtensor_fixes.patching.effects import note_effect


def require_gradients_when_training(self: Any, fwd_chunk_id: int) -> None:
    # The buffers may have been made by a pass with no backward.
    if self.has_backward:
        for recv_info in self.args_recv_info[fwd_chunk_id]:
            _require_gradient(getattr(recv_info, "buffer", None))


def _require_gradient(buffer: Any) -> None:
    if buffer is not None and not buffer.requires_grad and (buffer.is_floating_point() or buffer.is_complex()):
        note_effect("training-after-eval", "pipeline", "a receive buffer now requires a gradient")
        buffer.requires_grad_(True)
