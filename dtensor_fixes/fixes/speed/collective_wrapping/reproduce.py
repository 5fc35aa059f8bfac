from unittest import mock

import torch
import torch.distributed._functional_collectives as funcol

from dtensor_fixes.reproducers.harness import isolated, make_mesh


@isolated(fake=2, own_processes="it counts the calls of a function that all threads share")
def reproduce() -> None:
    custom_op = getattr(funcol, "_wrap_tensor_autograd", None)  # which older releases do without
    with mock.patch.object(funcol, "_wrap_tensor_autograd", wraps=custom_op, create=True) as wrapping:
        total = funcol.all_reduce(torch.ones(4), "sum", make_mesh(2))
    assert isinstance(total, funcol.AsyncCollectiveTensor)
    assert wrapping.call_count == 0, "a result with no gradient went through autograd's op"
