import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from dtensor_fixes.patching.effects import note_effect


def keep_buffers_of_stage(original: Callable[[], None], self: Any) -> None:
    with _restoring_buffers([self]):
        original()


def keep_buffers_of_stages(original: Callable[[], None], stages: Sequence[Any]) -> None:
    # Around both passes, since the backward one checks that the buffers it has saved are unchanged.
    with _restoring_buffers(stages):
        original()


@contextlib.contextmanager
def _restoring_buffers(stages: Sequence[Any]) -> Iterator[None]:
    saved = []
    for module in (module for stage in stages for module in stage.submod.modules()):
        for buffer in module.buffers(recurse=False):
            if not torch.nn.parameter.is_lazy(buffer) and not buffer.is_meta and buffer.layout == torch.strided:
                local = buffer._local_tensor if isinstance(buffer, DTensor) else buffer
                # On the host, since buffers can be large and the trial run needs as much memory as a real one.
                saved.append((module, _flags_of(module), local, local.detach().to("cpu", copy=True)))
    yield
    with torch.no_grad():
        for module, flags, buffer, values in saved:
            # That run has set this buffer up, and the module will not do so again.
            is_set_up = buffer.shape != values.shape or _flags_of(module) != flags
            # One that is unchanged may not be writable.
            if not is_set_up and not torch.equal(buffer.cpu(), values):
                note_effect("inference-changes-buffers", "pipeline", "a buffer is restored after shape inference")
                buffer.copy_(values)


def _flags_of(module: torch.nn.Module) -> dict[str, object]:
    return {name: value for name, value in vars(module).items() if value is None or isinstance(value, int)}
