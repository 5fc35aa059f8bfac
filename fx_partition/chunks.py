"""Chunk sizes that add no guard when everything provably fits in one chunk."""

import torch

__all__ = ["split_size", "split_tensor"]


def split_size(num_items: int | torch.SymInt, capacity: int | torch.SymInt) -> int | torch.SymInt:
    """Return the size of the fewest, evenest chunks of at most ``capacity`` items. It is at least 1.

    That is ``ceil(n / ceil(n / capacity))``: ten items with room for eight make chunks of five, not of eight and two.

    Raises:
        ValueError: if ``capacity`` is below 1 or ``num_items`` is negative.
    """
    from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true  # slow: loads sympy

    if guard_or_false(capacity < 1):
        raise ValueError(f"capacity must be at least 1, got {capacity}")
    if guard_or_false(num_items < 0):
        raise ValueError(f"num_items must not be negative, got {num_items}")
    # The divisions below give the same number, but as an expression that the shape solver cannot reduce to
    # num_items, so every later comparison with it would become a guard.
    if statically_known_true(num_items <= capacity):
        return torch.sym_max(num_items, 1)
    num_chunks = torch.sym_max((num_items + capacity - 1) // capacity, 1)
    return torch.sym_max((num_items + num_chunks - 1) // num_chunks, 1)


def split_tensor(tensor: torch.Tensor, size: int | torch.SymInt, dim: int = 0) -> tuple[torch.Tensor, ...]:
    """Return ``tensor.split(size, dim)``, without a guard on the number of chunks when that is provably one."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # slow: loads sympy

    length = tensor.size(dim)
    # split_size gives max(length, 1), which the solver cannot order against an unbacked length.
    if statically_known_true(length <= size) or statically_known_true(size == torch.sym_max(length, 1)):
        return (tensor[...],)  # a view, like every chunk of split
    return tuple(tensor.split(size, dim))
