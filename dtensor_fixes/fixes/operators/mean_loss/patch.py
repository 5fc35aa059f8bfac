from typing import Any

import torch
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._redistribute import redistribute_local_tensor
from torch.distributed.tensor.placement_types import Replicate, Shard, _StridedShard

MEAN_REDUCTION = 1
SUM_REDUCTION = 2


def over_whole_batch(op_call: torch._ops.OpOverload, args: Any, kwargs: dict[str, Any]) -> object:
    scores, labels, weight, reduction, ignore_index = args
    if reduction == MEAN_REDUCTION and _samples_are_sharded(scores):
        return _global_mean_loss(op_call, scores, labels, weight, ignore_index)
    return NotImplemented


def _samples_are_sharded(scores: Any) -> bool:
    class_dim = 1 if scores.ndim > 1 else 0
    return any(
        isinstance(placement, (Shard, _StridedShard)) and placement.dim != class_dim and scores.device_mesh.size(i) > 1
        for i, placement in enumerate(getattr(scores, "placements", ()))
    )


def _global_mean_loss(
    op_call: torch._ops.OpOverload, scores: Any, labels: Any, weight: Any, ignore_index: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The loss and the total weight, both replicated."""
    from torch.distributed.tensor import DTensor

    mesh, dtype = scores.device_mesh, scores.dtype
    if dtype == torch.float16:  # the sum can overflow where the mean does not
        scores, weight = scores.float(), None if weight is None else weight.float()
    loss, total_weight = op_call(scores, labels, weight, SUM_REDUCTION, ignore_index)

    addends = torch.stack([loss._local_tensor, total_weight._local_tensor])
    addends = addends.to(torch.promote_types(dtype, torch.float32))
    pair = TensorMeta(addends.shape, addends.stride(), addends.dtype)
    replicated = (Replicate(),) * mesh.ndim
    sums = redistribute_local_tensor(
        addends, DTensorSpec(mesh, loss.placements, tensor_meta=pair), DTensorSpec(mesh, replicated, tensor_meta=pair)
    )

    scalar = DTensorSpec(mesh, replicated, tensor_meta=TensorMeta(torch.Size(), (), dtype))
    return (
        DTensor((sums[0] / sums[1]).to(dtype), scalar, requires_grad=False),
        DTensor(sums[1].to(dtype, copy=True), scalar, requires_grad=False),
    )
