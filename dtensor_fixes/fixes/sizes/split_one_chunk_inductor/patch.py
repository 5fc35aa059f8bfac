import functools
from collections.abc import Callable
from typing import Any

import sympy
from torch._inductor.virtualized import V
from torch.utils._sympy.functions import Max

from dtensor_fixes.patching.effects import note_effect


def lower_one_chunk(lowering: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(lowering)
    def split(x: Any, sizes: Any, dim: int = 0) -> Any:
        if not isinstance(sizes, (list, tuple)):
            length, sizevars = sympy.sympify(x.get_size()[dim]), V.graph.sizevars
            at_least_one = Max(length, sympy.S.One)
            if sizevars.statically_known_leq(length, sizes) or sizevars.statically_known_equals(sizes, at_least_one):
                if length.free_symbols:
                    note_effect(
                        "split-one-chunk-inductor",
                        "aten.split",
                        f"a length of {length} is lowered as one chunk, without a guard",
                    )
                sizes = [length]
        return lowering(x, sizes, dim)

    return split


def lowering_tables() -> list[dict[Any, Any]]:
    from torch._inductor.lowering import lowerings

    return [lowerings]
