from unittest import mock

import torch
import torch.distributed._functional_collectives as funcol
from torch.utils._python_dispatch import BaseTorchDispatchMode

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(gloo=2, own_processes="it counts the calls of a function that all threads share")
def reproduce() -> None:
    if not hasattr(funcol, "_wrap_tensor_autograd"):
        raise NotApplicable("this release wraps every result directly")
    mesh, x = make_mesh(2), torch.ones(4)
    with mock.patch.object(funcol, "_wrap_tensor_autograd", wraps=funcol._wrap_tensor_autograd) as wrapping:
        total = funcol.all_reduce(x, "sum", mesh)
        assert isinstance(total, funcol.AsyncCollectiveTensor)
        assert_same(total.wait(), 2 * x)
        assert wrapping.call_count == 0, "a result with no gradient went through autograd's op"

        # A mode still sees the op, and so does autograd.
        with BaseTorchDispatchMode():
            total = funcol.all_reduce(x, "sum", mesh)
        assert_same(total * 1, 2 * x)
        assert wrapping.call_count == 1
        (funcol.all_reduce(x.requires_grad_(), "sum", mesh) * 3).sum().backward()
        assert_same(x.grad, torch.full((4,), 6.0), "gradient")
