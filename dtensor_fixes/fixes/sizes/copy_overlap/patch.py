import torch

from dtensor_fixes.patching.effects import note_effect
from meta_overrides.copy import OVERLAP_MESSAGE, has_internal_overlap


def check_overlap(self: torch.Tensor) -> None:
    # Functionalization removes the real copy_, so an overlap that depends on
    # an unbacked size has to be refused by a runtime assertion.
    if self.layout == torch.strided:
        overlaps = has_internal_overlap(self.shape, self.stride())
        if overlaps is not False and _stock_skips_check(self):
            note_effect("copy-overlap", "meta_copy_", "a condition on a symbolic size is checked at run time")
        torch._check(torch.sym_not(overlaps), lambda: OVERLAP_MESSAGE)


def _stock_skips_check(destination: torch.Tensor) -> bool:
    from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols  # slow: loads sympy

    return has_free_unbacked_symbols(destination)
