"""The backward passes of nll_loss and log_softmax, for scores that are sharded on the class dimension.

The gradient of log_softmax is `grad - softmax * grad.sum(dim)`, and that sum spans the ranks. But a gradient from
nll_loss has one entry per sample, of a value that all ranks know, so cross entropy needs no collective.
"""

import math
from typing import Any, NamedTuple

import torch
from torch.distributed._functional_collectives import all_reduce
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.sharding.coordinates import coordinate_on

# Autograd nodes that keep a gradient's values and their order. cross_entropy reshapes, and autocast casts.
RESHAPES_AND_CASTS = ("CloneBackward", "SqueezeBackward", "ToCopyBackward", "UnsqueezeBackward", "ViewBackward")


class LabelGradient(NamedTuple):
    """A gradient that is `-scale` at each sample's label and 0 elsewhere. The tensors hold one value per sample."""

    # The global number of elements before, in and after the class dimension.
    extents: tuple[int, int, int]
    # The label's index in this rank's shard, and 1 if it is in that shard; otherwise both are 0.
    local_label: torch.Tensor
    is_local: torch.Tensor
    scale: torch.Tensor


def nll_loss_backward(
    grad_output: torch.Tensor,
    x: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: torch.Tensor,
    input_shape: torch.Size,
    channel_dim: int,
    mesh: DeviceMesh,
    mesh_dim: int,
) -> torch.Tensor:
    """This rank's shard of the gradient of nll_loss alone, with a note of the entries that are not zero."""
    from torch.distributed.tensor._ops._math_ops import Reduction

    counted = target != ignore_index
    label = torch.where(counted, target, 0).long()
    scale = grad_output / total_weight if reduction == Reduction.MEAN.value else grad_output
    if weight is not None:
        scale = scale * weight[label]
    scale = torch.where(counted, scale, 0).unsqueeze(channel_dim)

    classes_per_rank = (input_shape[channel_dim] + mesh.size(mesh_dim) - 1) // mesh.size(mesh_dim)
    local_label = label.unsqueeze(channel_dim) - classes_per_rank * coordinate_on(mesh, mesh_dim)
    is_local = (local_label >= 0) & (local_label < x.size(channel_dim))
    entries = LabelGradient(_extents(input_shape, channel_dim), local_label * is_local, is_local.to(scale.dtype), scale)

    grad = x.new_zeros(x.shape).scatter_(channel_dim, entries.local_label, torch.where(is_local, -scale, 0).to(x.dtype))
    _note_entries(grad, entries, torch._C._current_autograd_node())
    return grad


def log_softmax_backward_handler(op_call: torch._ops.OpOverload, args: Any, kwargs: dict[str, object]) -> DTensor:
    """It needs each row's sum of the gradient, which takes an all-reduce unless nll_loss has noted its entries."""
    from torch.distributed.tensor.parallel.loss import _find_all_reduce_mesh_dim

    grad, output, dim, input_dtype = args
    dim %= output.ndim
    mesh, placements, log_probs = output.device_mesh, output.placements, output._local_tensor

    entries = _noted_entries(grad)
    # Nothing here depends on a local size or value, so all ranks agree on whether they communicate.
    if entries is not None and entries.extents == _extents(output.shape, dim) and grad.placements == placements:
        per_sample = (*log_probs.shape[:dim], 1, *log_probs.shape[dim + 1 :])
        result = log_probs.to(entries.scale.dtype).exp()
        result.scatter_add_(dim, entries.local_label.reshape(per_sample), -entries.is_local.reshape(per_sample))
        result.mul_(entries.scale.reshape(per_sample))
    else:
        dtype = torch.promote_types(output.dtype, torch.float32)
        local_grad = grad.redistribute(mesh, placements)._local_tensor.to(dtype)
        group = (mesh, _find_all_reduce_mesh_dim(placements, dim))
        note_effect(
            "loss-parallel-gradient", op_call, f"the gradient of {placements} is summed over classes by an all-reduce"
        )
        total = all_reduce(local_grad.sum(dim, keepdim=True), "sum", group)
        result = local_grad - log_probs.to(dtype).exp() * total

    spec = DTensorSpec(mesh, placements, tensor_meta=TensorMeta(output.shape, output.stride(), input_dtype))
    return DTensor(result.to(input_dtype).contiguous(), spec, requires_grad=False)


def loss_handler_tables() -> list[dict[Any, Any]]:
    from torch.distributed.tensor.parallel.loss import customized_loss_ops

    return [customized_loss_ops, DTensor._op_dispatcher._custom_op_handlers]


def _note_entries(local_grad: torch.Tensor, entries: LabelGradient, producer: Any) -> None:
    """Attaches `entries` to the gradient that an autograd node produces, and to its reshaped or cast successors."""
    local_grad._label_gradient = entries, local_grad._version
    local_grad._data_aliases = []  # what hooks take as `grad.data`
    consumer = producer.next_functions[0][0] if producer is not None else None
    if consumer is not None and consumer.name().startswith(RESHAPES_AND_CASTS):

        def pass_on(results: tuple[Any, ...], grads: tuple[Any, ...]) -> None:
            hook.remove()
            if _noted_entries(grads[0]) is entries:
                _note_entries(results[0]._local_tensor, entries, consumer)

        hook = consumer.register_hook(pass_on)


def _noted_entries(grad: Any) -> LabelGradient | None:
    """None if another gradient has been added, which makes a new tensor, or if a hook has written to this one."""
    entries, version = getattr(grad._local_tensor, "_label_gradient", (None, None))
    if entries is None or grad._version != 0 or grad._local_tensor._version != version:
        return None
    aliases = grad._local_tensor._data_aliases
    return None if any(alias._version or alias._local_tensor._version for alias in aliases) else entries


def _extents(shape: torch.Size, dim: int) -> tuple[int, int, int]:
    return math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :])
