"""What Dynamo traces in the place of a call, when a rule of `dynamo.with_call_rules` says so."""

from typing import Any

import torch

from meta_overrides.unbacked import OpKernel


def arange_of_numbers(arange: OpKernel, *args: Any, **kwargs: Any) -> torch.Tensor:
    for name in ("start", "end", "step"):
        if isinstance(kwargs.get(name), torch.Tensor):
            kwargs[name] = kwargs[name].item()
    return arange(*[bound.item() if isinstance(bound, torch.Tensor) else bound for bound in args], **kwargs)


def one_hot_of_all_classes(one_hot: OpKernel, input: torch.Tensor, num_classes: int = -1) -> torch.Tensor:
    torch._check(input.numel() > 0)
    torch._check(input.min().item() >= 0)
    classes = torch.arange(input.max().item() + 1, device=input.device)
    return (input.unsqueeze(-1) == classes).long()


def loss_of_broadcast(loss: OpKernel, input: torch.Tensor, target: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    input, target = torch.broadcast_tensors(input, target)
    return loss(input, target, *args, **kwargs)


def with_full_masks(
    op: OpKernel,
    input: torch.Tensor,
    other: torch.Tensor,
    input_mask: Any = None,
    other_mask: Any = None,
    **kwargs: Any,
) -> Any:
    input_mask = None if input_mask is None else input_mask.expand(input.shape)
    other_mask = None if other_mask is None else other_mask.expand(other.shape)
    return op(input, other, input_mask=input_mask, other_mask=other_mask, **kwargs)


def with_full_mask(op: OpKernel, input: torch.Tensor, *args: Any, mask: torch.Tensor, **kwargs: Any) -> Any:
    return op(input, *args, mask=mask.expand(input.shape), **kwargs)
