"""`aten.split` without a guard on the number of chunks, where that number is provably one."""

import functools
from collections.abc import Callable, Sequence

import torch

SplitKernel = Callable[..., Sequence[torch.Tensor]]


def shortcut_one_chunk(kernel: SplitKernel) -> SplitKernel:
    """Makes a `split.Tensor` kernel return one view of the whole tensor when that provably fits in a chunk."""

    @functools.wraps(kernel)
    def split(self: torch.Tensor, split_size: int | torch.SymInt, dim: int = 0) -> Sequence[torch.Tensor]:
        # Not at the top, because it loads sympy.
        from torch.fx.experimental.symbolic_shapes import statically_known_true

        length = self.size(dim)
        # max(length, 1) is the usual way to ask for one chunk, and the solver cannot order it against length.
        if statically_known_true(length <= split_size) or statically_known_true(split_size == torch.sym_max(length, 1)):
            return self.split_with_sizes([length], dim)
        return kernel(self, split_size, dim)

    return split
