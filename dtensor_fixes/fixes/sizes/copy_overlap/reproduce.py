import torch

from dtensor_fixes.reproducers.harness import compiled, isolated, refusal


@isolated()
def reproduce() -> None:
    def write(mask: torch.Tensor) -> torch.Tensor:
        rows = mask.nonzero().float()
        return rows.clone().expand(-1, 4).copy_(rows + torch.arange(4.0, device=mask.device))

    mask = torch.tensor([1, 0, 1, 1])
    with refusal(RuntimeError, match="single memory location"):
        write(mask)
    with refusal(RuntimeError, match="Runtime assertion failed"):
        compiled(write)(mask)
