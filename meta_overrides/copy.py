"""The checks of `aten.copy_`, for sizes that may be known only at run time."""

import functools
from collections.abc import Callable, Sequence

import torch

CopyKernel = Callable[..., torch.Tensor]

OVERLAP_MESSAGE = (
    "unsupported operation: more than one element of the written-to tensor refers to a single memory location. "
    "Please clone() the tensor before performing the operation."
)


def has_internal_overlap(
    sizes: Sequence[int | torch.SymInt], strides: Sequence[int | torch.SymInt]
) -> bool | torch.SymBool:
    """Whether eager refuses to write into this layout: True, False, or a SymBool if that depends on a symbol.

    Eager's rule is that the tensor has elements, and a stride of 0 on a dimension longer than 1. No guard is added.

        sizes     strides   result
        (3, 4)    (1, 0)    True
        (u0, 2)   (5, 1)    False
        (u0, 4)   (1, 0)    u0 >= 1
    """
    # Not at the top, because it loads sympy.
    from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_and, sym_or

    # A stride that is at least some size can be 0 only in a tensor without elements.
    repeats = [
        sym_and(_at_least(size, 2), torch.sym_not(_at_least(stride, 1)))
        for size, stride in zip(sizes, strides, strict=True)
        if not any(statically_known_true(stride >= bound) for bound in (1, *sizes))
    ]
    if not repeats:
        return False
    overlaps = sym_and(sym_or(*repeats), *(_at_least(size, 1) for size in sizes))
    if statically_known_true(overlaps):
        return True
    if statically_known_true(torch.sym_not(overlaps)):
        return False
    return overlaps


def _at_least(value: int | torch.SymInt, bound: int) -> bool | torch.SymBool:
    """`value >= bound`, in a form that the shape solver cannot solve for a symbol.

    Told that `u0 <= 0`, torch puts 0 in the place of u0, in that very assertion too, which can then never fail.
    """
    # Not at the top, because it loads sympy.
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(value >= bound) or torch.sym_min(value, bound) == bound


def refuse_overlap(kernel: CopyKernel) -> CopyKernel:
    """Makes a `copy_` kernel refuse an overlapping destination: at once if that is certain, or else at run time."""

    @functools.wraps(kernel)
    def copy_(self: torch.Tensor, src: torch.Tensor | complex, non_blocking: bool = False) -> torch.Tensor:
        if self.layout == torch.strided:
            overlaps = has_internal_overlap(self.shape, self.stride())
            torch._check(torch.sym_not(overlaps), lambda: OVERLAP_MESSAGE)
        return kernel(self, src, non_blocking)

    return copy_


def broadcast_source(kernel: CopyKernel) -> CopyKernel:
    """Hands a `copy_` kernel a source of the destination's own shape, so that comparing the two needs no guard.

    An unbacked size is then asserted at run time to be the other size. It may be 1 and broadcast, so where the graph
    can break, the kernel's guard is left to do that.
    """

    @functools.wraps(kernel)
    def copy_(self: torch.Tensor, src: torch.Tensor | complex, non_blocking: bool = False) -> torch.Tensor:
        # Not at the top, because it loads sympy.
        from meta_overrides.unbacked import can_break_graph, may_broadcast

        is_dense = isinstance(src, torch.Tensor) and src.layout == torch.strided
        if is_dense and not (may_broadcast(src.shape, self.shape) and can_break_graph()):  # type: ignore[union-attr]
            src = torch._refs.expand(src, self.shape)  # unlike the C++ kernel of expand, this one never guards
        return kernel(self, src, non_blocking)

    return copy_
