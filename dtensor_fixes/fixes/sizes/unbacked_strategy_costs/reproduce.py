import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, compiled, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    if torch.__version__ < "2.10":
        raise NotApplicable("mark_unbacked does not take a DTensor")
    mesh, left, right = make_mesh(2), torch.randn(5, 7), torch.randn(7, 3)
    operands = [distribute_tensor(full, mesh, [Shard(0)]).clone() for full in (left, right)]
    for operand in operands:
        for dim in range(2):
            torch._dynamo.decorators.mark_unbacked(operand, dim)
    assert_same(compiled(lambda x, y: x @ y)(*operands).full_tensor(), left @ right)
