import sympy
from torch._inductor.virtualized import V
from torch.utils._sympy.functions import Max

from dtensor_fixes.patching.effects import note_effect


def count_one_chunk(original: int, x_size: sympy.Expr, sizes: sympy.Expr) -> int:
    return 1 if _fits_one_chunk(x_size, sizes) else original


def _fits_one_chunk(length: sympy.Expr, split_size: sympy.Expr) -> bool:
    """Whether a split provably gives one chunk. Adds no guard."""
    sizevars = V.graph.sizevars
    fits = sizevars.statically_known_leq(length, split_size)
    # The solver cannot prove length <= max(length, 1).
    is_whole = sizevars.statically_known_equals(split_size, Max(length, sympy.S.One))
    if (fits or is_whole) and sympy.sympify(length).free_symbols:
        note_effect("split-one-chunk-inductor", "aten.split", f"a length of {length} is one chunk, without a guard")
    return fits or is_whole
