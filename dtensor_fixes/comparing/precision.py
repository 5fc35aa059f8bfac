"""Finds the coarsest format that a job computes in, which its float32 parameters and gradients do not show."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import nn

from dtensor_fixes.comparing.hooks import calling_before
from dtensor_fixes.float32_modes import convolution_mode, matmul_mode
from dtensor_fixes.models import fsdp_groups

# From the finest to the coarsest, each with the distance from 1 to the next number.
EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "tf32": 2.0**-10, "float16": 2.0**-10, "bfloat16": 2.0**-7}
# Microbatches repeat each other.
_MOST_GRAPHS = 16


def coarsest(formats: Iterable[str]) -> str:
    return max(formats, key=list(EPSILON).index, default="float32")


def format_of(dtype: torch.dtype) -> str | None:
    """None for integers, and for float8, whose products come out in a wider format."""
    name = str(dtype.to_real() if dtype.is_complex else dtype).removeprefix("torch.")
    return name if name in EPSILON else None


class PrecisionWatcher:
    """Autograd's graph shows every cast but those inside a compiled region, where autocast is the usual cause."""

    def __init__(self) -> None:
        self._dtypes: set[torch.dtype] = set()
        self._graphs = 0
        self._hooks = contextlib.ExitStack()

    def start(self) -> None:
        self._hooks.enter_context(calling_before(torch.autocast, "__enter__", self._note_autocast))
        self._hooks.enter_context(calling_before(torch.autograd, "_engine_run_backward", self._note_graph))

    def stop(self) -> None:
        self._hooks.close()

    def precision(self, models: Sequence[nn.Module], parameters: Sequence[torch.Tensor]) -> str:
        dtypes = self._dtypes | {parameter.dtype for parameter in parameters}
        has_convolution = False
        for model in models:
            has_convolution |= any(isinstance(module, nn.modules.conv._ConvNd) for module in model.modules())
            for group in fsdp_groups(model):
                for fsdp_param in group.fsdp_params:
                    dtypes.update(filter(None, [fsdp_param.mp_policy.param_dtype, fsdp_param.mp_policy.reduce_dtype]))
        formats = set(map(format_of, dtypes))
        if "float32" in formats:
            for device_type in {parameter.device.type for parameter in parameters}:
                modes = [matmul_mode(device_type), convolution_mode(device_type) if has_convolution else None]
                formats.update({"tf32": "tf32", "bf16": "bfloat16"}.get(mode or "") for mode in modes)
        return coarsest(filter(None, formats))

    def _note_autocast(self, context: Any) -> None:
        if getattr(context, "_enabled", False):
            self._dtypes.add(context.fast_dtype)

    def _note_graph(self, outputs: Sequence[Any]) -> None:
        self._graphs += 1
        if self._graphs > _MOST_GRAPHS:
            return
        pending = [output.grad_fn if isinstance(output, torch.Tensor) else output.node for output in outputs]
        seen = {None}
        while pending and torch.bfloat16 not in self._dtypes:
            node = pending.pop()
            if node not in seen:
                seen.add(node)
                self._dtypes.update(metadata.dtype for metadata in node._input_metadata)
                pending.extend(following for following, _ in node.next_functions)
