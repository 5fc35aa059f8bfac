"""One stager stages two checkpoints."""

import torch
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

from dtensor_fixes.reproducers.harness import assert_same, isolated


@isolated()
def reproduce() -> None:
    stager = DefaultStager(StagingOptions(False, False, False, False))
    for epoch in range(2):
        weight = torch.randn(4)
        staged = stager.stage({"weight": weight, "epoch": epoch})
        assert staged["epoch"] == epoch, "silently wrong: epoch staged"
        assert_same(staged["weight"], weight.cpu(), "weight staged")
    stager.close()
