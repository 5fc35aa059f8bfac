import torch

from dtensor_fixes.patching.effects import note_effect


def count_from_the_front(self: torch.Tensor, gather_dim: int) -> None:
    if -self.dim() <= gather_dim < 0:
        if self.size(0) == 1:
            note_effect("negative-gather-dim", "all_gather", "the dimension is counted from the front")
        gather_dim += self.dim()
