from typing import Any

import torch

from dtensor_fixes.patching.effects import note_effect


def return_one_chunk(self: torch.Tensor, split_size: Any, dim: int, dim_size: Any) -> Any:
    # Avoid importing sympy when this module is loaded.
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    # Counting the chunks adds a guard even if there is provably only one. The
    # solver cannot prove size <= max(size, 1), so that case is matched by itself.
    fits = statically_known_true(dim_size <= split_size)
    if fits or statically_known_true(split_size == torch.sym_max(dim_size, 1)):
        if isinstance(dim_size, torch.SymInt) or isinstance(split_size, torch.SymInt):
            note_effect("split-one-chunk", "split", "traced in another way, which puts no guard on a symbolic size")
        return self.split_with_sizes([dim_size], dim)
