"""Stand-ins for the parts of torchtitan that need a GPU. None of them touches sharding or checkpoints."""

import functools
import importlib
import sys
import types
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed.checkpoint
import torch.distributed.fsdp
from torch.nn.attention import flex_attention

_KERNELS = torch.library.Library("aten", "IMPL")


class CpuAccelerator:
    """`torch.cpu`, with the few answers that torchtitan wants from `torch.cuda`."""

    def __getattr__(self, name: str) -> Any:
        answers = {
            "get_device_name": "cpu",
            "get_device_properties": types.SimpleNamespace(total_memory=2**34),
            "current_device": 0,
            "memory_stats": {},
        }
        if name not in answers and hasattr(torch.cpu, name):
            return getattr(torch.cpu, name)
        return lambda *args, **kwargs: answers.get(name)


def import_torchtitan_for_cpu() -> None:
    with (
        mock.patch("torch._utils._get_available_device_type", return_value="cpu"),
        mock.patch("torch._utils._get_device_module", return_value=CpuAccelerator()),
    ):
        importlib.import_module("torchtitan.tools.utils")
    for module in ("torchtitan.train", "torchtitan.models.llama3", "torchtitan.models.deepseek_v3"):
        importlib.import_module(module)
    vars(sys.modules["torchtitan.distributed.utils"])["set_pg_timeouts"] = lambda *args, **kwargs: None
    dist.all_to_all = _all_to_all
    _add_missing_kernels()
    for name, loaded in list(sys.modules.items()):
        if name.startswith("torchtitan.") and "attention" in name:
            _use_dense_attention(vars(loaded))


def _add_missing_kernels() -> None:
    def addmm(bias: torch.Tensor, a: torch.Tensor, b: torch.Tensor, dtype: torch.dtype, **scales: Any) -> torch.Tensor:
        return torch.addmm(bias.to(dtype), a.to(dtype), b.to(dtype), **scales)

    _KERNELS.impl("mm.dtype", lambda a, b, dtype: a.to(dtype) @ b.to(dtype), "CPU")
    _KERNELS.impl("addmm.dtype", addmm, "CPU")
    _KERNELS.impl("addmm.dtype_out", lambda *args, out, **scales: out.copy_(addmm(*args, **scales)), "CPU")
    histc = torch.histc
    torch.histc = lambda counts, *args, **kwargs: histc(counts.float(), *args, **kwargs).to(counts.dtype)


def _all_to_all(outputs: list[torch.Tensor], inputs: list[torch.Tensor], group: Any = None) -> None:
    """gloo's list form takes equal sizes only."""
    sizes, flat = list(map(len, outputs)), torch.cat(outputs)
    dist.all_to_all_single(flat, torch.cat(inputs), sizes, list(map(len, inputs)), group=group)
    torch._foreach_copy_(outputs, flat.split(sizes))


def _use_dense_attention(namespace: dict[str, Any]) -> None:
    """Flex attention has no backward on a CPU."""
    for value in namespace.values():
        if isinstance(value, type) and "_compiled_flex_attn" in vars(value):
            value._compiled_flex_attn = staticmethod(_causal_attention)  # type: ignore[attr-defined]
    if "_compiled_create_block_mask" in namespace:
        on_cpu = functools.partial(flex_attention.create_block_mask, device="cpu")
        namespace["_compiled_create_block_mask"] = lambda *args, device=None, **kwargs: on_cpu(*args, **kwargs)


def _causal_attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **options: Any) -> Any:
    heads_per_key = query.size(1) // key.size(1)
    key, value = key.repeat_interleave(heads_per_key, 1), value.repeat_interleave(heads_per_key, 1)
    scores = (query @ key.mT).float() * (options.get("scale") or query.size(-1) ** -0.5)
    scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -torch.inf)
    output = scores.softmax(-1).to(value.dtype) @ value
    if options.get("return_aux") is not None:
        return output, flex_attention.AuxOutput(lse=scores.logsumexp(-1))
    return (output, scores.logsumexp(-1)) if options.get("return_lse") else output
