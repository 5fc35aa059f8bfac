"""Normalization, dropout, embedding and resampling layers over an unbacked batch."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from meta_overrides.dynamo import CallFunction, CallRule, with_call_rules
from meta_overrides.samples import empty_like_sample
from meta_overrides.unbacked import (
    OpKernel,
    Size,
    defer_check,
    defer_equal_sizes,
    is_unbacked,
    is_undecided,
    may_be_empty,
    override,
    to_opmath,
)

__all__ = [
    "alpha_dropout",
    "batch_norm",
    "channel_shuffle",
    "feature_alpha_dropout",
    "feature_dropout",
    "instance_norm",
    "layer_calls",
    "max_unpool",
    "upsample",
]

# The limit of SELU at -inf, negated: what alpha dropout sets a dropped value to.
_SELU_SATURATION = 1.7580993408473766
_ONE_VALUE_MESSAGE = "Expected more than 1 value per channel when training"


def layer_calls(call_function: CallFunction) -> CallFunction:
    """Settles the tests of sizes that these functions of `torch.nn.functional` begin with."""
    rules: dict[Any, CallRule] = {
        F.group_norm: _group_norm_rule,
        F.batch_norm: _batch_norm_rule,
        F.embedding_bag: _embedding_bag_rule,
    }
    return with_call_rules(call_function, rules)


def _group_norm_rule(input: Any, num_groups: Any, weight: Any = None, bias: Any = None, eps: Any = None) -> None:
    if is_unbacked(input) and input.ndim >= 2 and isinstance(num_groups, int) and num_groups > 0:
        values = input.size(0) * input.size(1) // num_groups * math.prod(input.shape[2:])
        defer_check(values != 1, _ONE_VALUE_MESSAGE)
        for per_channel in (weight, bias):
            if isinstance(per_channel, torch.Tensor):
                defer_equal_sizes(per_channel.shape, input.shape[1:2], "Expected a weight and a bias for each channel")


def _batch_norm_rule(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: Any = False,
    *args: Any,
    **kwargs: Any,
) -> None:
    if training is True and is_unbacked(input):
        defer_check(input.size(0) * math.prod(input.shape[2:]) != 1, _ONE_VALUE_MESSAGE)


def _embedding_bag_rule(input: Any, *args: Any, per_sample_weights: Any = None, **kwargs: Any) -> None:
    weights = args[7] if len(args) > 7 else per_sample_weights  # nn.EmbeddingBag passes everything by position
    if isinstance(input, torch.Tensor) and isinstance(weights, torch.Tensor) and is_unbacked((input, weights)):
        defer_equal_sizes(input.shape, weights.shape, "embedding_bag: per_sample_weights must have the input's shape")


@override
def batch_norm(
    original: OpKernel,
    input: torch.Tensor,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    running_mean: torch.Tensor | None,
    running_var: torch.Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> torch.Tensor:
    if not may_be_empty(input):
        return original(input, weight, bias, running_mean, running_var, training, momentum, eps, cudnn_enabled)
    _check_channels(input, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias)
    if not training:
        mean, variance = _running_statistics(input, running_mean, running_var)
        return _normalize(input, mean, variance, weight, bias, eps)
    mean, variance, unbiased = _statistics(input, [0, *range(2, input.ndim)])
    has_values = torch.scalar_tensor(input.numel(), dtype=torch.int64, device=input.device) > 0
    for running, current in ((running_mean, mean), (running_var, unbiased)):
        if running is not None:
            moved = _moved_towards(running, current, momentum)
            running.copy_(torch.where(has_values, moved, running))  # an empty batch leaves them as they are
    return _normalize(input, mean, variance, weight, bias, eps)


@override
def instance_norm(
    original: OpKernel,
    input: torch.Tensor,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    running_mean: torch.Tensor | None,
    running_var: torch.Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> torch.Tensor:
    if input.ndim < 3 or not may_be_empty(input):
        return original(input, weight, bias, running_mean, running_var, use_input_stats, momentum, eps, cudnn_enabled)
    _check_channels(input, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias)
    input = input.contiguous()
    if not use_input_stats:
        mean, variance = _running_statistics(input, running_mean, running_var)
        return _normalize(input, mean, variance, weight, bias, eps)
    mean, variance, unbiased = _statistics(input, range(2, input.ndim))
    for running, current in ((running_mean, mean), (running_var, unbiased)):
        if running is not None:
            running.copy_(_moved_towards(running, current.mean(0), momentum))
    return _normalize(input, mean, variance, weight, bias, eps)


def _check_channels(input: torch.Tensor, **per_channel: torch.Tensor | None) -> None:
    for name, tensor in per_channel.items():
        if tensor is not None:
            message = f"{name} should contain {input.size(1)} elements not {tensor.numel()}"
            torch._check(tensor.numel() == input.size(1), lambda message=message: message)


def _statistics(input: torch.Tensor, dims: Sequence[int]) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The mean, the variance and its unbiased estimate. Of no values they are 0, so that no gradient is NaN."""
    values, dims = to_opmath(input), list(dims)
    count = math.prod(map(input.size, dims))
    mean = values.sum(dims, keepdim=True) / torch.sym_max(count, 1)
    squares = (values - mean).square().sum(dims, keepdim=True)
    return mean, squares / torch.sym_max(count, 1), squares / (count - 1)


def _running_statistics(input: torch.Tensor, mean: torch.Tensor | None, var: torch.Tensor | None) -> list[torch.Tensor]:
    if mean is None or var is None:
        raise RuntimeError("running_mean and running_var must be defined in evaluation mode")
    return [_per_channel(to_opmath(mean), input), _per_channel(to_opmath(var), input)]


def _moved_towards(running: torch.Tensor, current: torch.Tensor, momentum: float) -> torch.Tensor:
    return (1 - momentum) * to_opmath(running) + momentum * current.detach().view(running.shape)


def _normalize(
    input: torch.Tensor,
    mean: torch.Tensor,
    variance: torch.Tensor,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    eps: float,
) -> torch.Tensor:
    result = (input - mean) * (variance + eps).rsqrt()
    if weight is not None:
        result = result * _per_channel(weight, input)
    if bias is not None:
        result = result + _per_channel(bias, input)
    return result.to(input.dtype)


def _per_channel(values: torch.Tensor, input: torch.Tensor) -> torch.Tensor:
    return values.view(input.size(1), *[1] * (input.ndim - 2))


@override
def feature_dropout(original: OpKernel, input: torch.Tensor, p: float, train: bool) -> torch.Tensor:
    if not _drops_from_maybe_empty(input, p, train):
        return original(input, p, train)
    if p == 1:
        return input * input.new_zeros(())
    return input * (_feature_noise(input).bernoulli_(1 - p) / (1 - p))


@override
def alpha_dropout(original: OpKernel, input: torch.Tensor, p: float, train: bool) -> torch.Tensor:
    if not _drops_from_maybe_empty(input, p, train):
        return original(input, p, train)
    return _saturate(input, torch.empty_like(input), p)


@override
def feature_alpha_dropout(original: OpKernel, input: torch.Tensor, p: float, train: bool) -> torch.Tensor:
    if not _drops_from_maybe_empty(input, p, train):
        return original(input, p, train)
    return _saturate(input, _feature_noise(input), p)


def _drops_from_maybe_empty(input: torch.Tensor, p: float, train: bool) -> bool:
    return train and 0 < p <= 1 and may_be_empty(input)


def _feature_noise(input: torch.Tensor) -> torch.Tensor:
    torch._check(input.ndim >= 2, lambda: "Feature dropout requires at least 2 dimensions in the input")
    return input.new_empty(*input.shape[:2], *[1] * (input.ndim - 2))


def _saturate(input: torch.Tensor, noise: torch.Tensor, p: float) -> torch.Tensor:
    """Alpha dropout: dropped values saturate, and an affine map then restores the mean and the variance."""
    if p == 1:
        return input * input.new_zeros(())
    kept = noise.bernoulli_(1 - p)
    scale = ((_SELU_SATURATION**2 * p + 1) * (1 - p)) ** -0.5
    return input * (kept * scale) + (kept - 1 + p) * (_SELU_SATURATION * scale)


@override
def upsample(original: OpKernel, self: torch.Tensor, output_size: Sequence[Size], *args: Any) -> torch.Tensor:
    if is_unbacked((self.shape[1:], output_size)):
        return original(self, output_size, *args)
    return empty_like_sample((*self.shape[:2], *output_size), original, self, output_size, *args)


@override
def channel_shuffle(original: OpKernel, self: torch.Tensor, groups: int) -> torch.Tensor:
    if self.ndim < 3 or groups < 1 or not may_be_empty(self):
        return original(self, groups)
    channels = self.size(1)
    torch._check(channels % groups == 0, lambda: "Number of channels must be divisible by groups.")
    sources = torch.arange(channels, device=self.device).view(groups, channels // groups).T.flatten()
    return _in_format_of(self, self.index_select(1, sources))


@override
def max_unpool(
    original: OpKernel, self: torch.Tensor, indices: torch.Tensor, output_size: Sequence[Size], *window: Sequence[int]
) -> torch.Tensor:
    """`max_unpool2d`, and `max_unpool3d`, which also takes the stride and the padding of its window."""
    defer_equal_sizes(self.shape, indices.shape, "Expected shape of indices to be same as that of the input tensor")
    if not is_undecided(self.size(0) == 0):
        return original(self, indices, output_size, *window)
    # A batch of two has no shortcut, so that torch's own checks of all the other arguments run on it.
    pair = original(self.new_empty(2, *self.shape[1:]), indices.new_empty(2, *indices.shape[1:]), output_size, *window)
    first = self.ndim - len(output_size)
    planes = self.new_zeros(*self.shape[:first], math.prod(output_size))
    result = planes.scatter(-1, indices.flatten(first), self.flatten(first)).view(self.size(0), *pair.shape[1:])
    return result if window or self.device.type != "cpu" else _in_format_of(self, result)


def _in_format_of(input: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    return result.contiguous(memory_format=torch._prims_common.suggest_memory_format(input))
