from collections.abc import Callable
from typing import Any

import sympy
from torch._inductor.virtualized import V
from torch.utils._sympy.functions import Max

from dtensor_fixes.patching.effects import note_effect


def count_one_chunk(original: Callable[[], None], x_size: Any, sizes: Any) -> None:
    # Counting the chunks guards even if there is provably one.
    fits = V.graph.sizevars.statically_known_leq(x_size, sizes)
    if fits or V.graph.sizevars.statically_known_equals(sizes, Max(x_size, sympy.S.One)):
        if sympy.sympify(x_size).free_symbols:
            note_effect(
                "split-one-chunk-inductor",
                "aten.split",
                f"a length of {x_size} is lowered as one chunk, without a guard",
            )
        chunks = 1
    else:
        original()
