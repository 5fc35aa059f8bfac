from unittest import mock

import torch
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import NotApplicable, isolated, make_mesh


@isolated(fake=2)
def reproduce() -> None:
    propagator = DTensor._op_dispatcher.sharding_propagator
    if not hasattr(DTensor._op_dispatcher, "_dispatch_fast_path_python_tail"):
        raise NotApplicable("this release dispatches in Python, where a handler cannot hand a call back")
    mesh = make_mesh(2)
    weights = [torch.nn.Parameter(distribute_tensor(torch.ones(4, 3), mesh, [Shard(0)])) for _ in range(4)]
    for weight in weights:
        weight.grad = weight.detach().clone()
    optimizer = torch.optim.AdamW(weights, foreach=True)
    optimizer.step()
    weights[0].grad = None  # as for an expert that no token has chosen
    infer_results = propagator._propagate_tensor_meta_non_cached
    with mock.patch.object(propagator, "_propagate_tensor_meta_non_cached", wraps=infer_results) as planning:
        optimizer.step()
    assert planning.call_count == 0, f"{planning.call_count} ops were planned again, for weights of a known kind"
