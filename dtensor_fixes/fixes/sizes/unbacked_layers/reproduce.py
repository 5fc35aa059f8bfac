import torch
import torch.nn.functional as F

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated


@isolated()
def reproduce() -> None:
    def program(x: torch.Tensor, y: torch.Tensor, keep: torch.Tensor) -> torch.Tensor:
        rows = (x + y)[keep].view(-1, 1, 4)
        return F.group_norm(rows, 1) + F.instance_norm(rows)

    call, x, y = compiled(program), torch.rand(5, 4), torch.rand(5, 4)
    for count in (3, 1, 0):
        keep = torch.arange(5) < count
        assert_same(call(x, y, keep), program(x, y, keep))
