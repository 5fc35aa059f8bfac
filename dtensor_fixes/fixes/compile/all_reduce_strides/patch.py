import torch

from dtensor_fixes.patching.effects import note_effect


def contiguous_result(self: torch.Tensor) -> torch.Tensor:
    if not torch._prims_common.is_contiguous_or_false(self):
        note_effect("all-reduce-strides", "all_reduce", "the result is traced as contiguous")
    return self.new_empty(self.shape)
