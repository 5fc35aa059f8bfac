from typing import Any

from dtensor_fixes.patching.effects import note_effect


def divide_once(
    gradient_divide_factor: float | None,
    predivide_factor: float | None,
    postdivide_factor: float | None,
    reduce_scatter_group: Any,
) -> None:
    # These two make up the whole factor, and leave nothing for a single rank's copy to divide by.
    if predivide_factor is not None or postdivide_factor is not None:
        if gradient_divide_factor not in (None, 1) and (
            reduce_scatter_group is None or reduce_scatter_group.size() == 1
        ):
            note_effect("single-rank-division", "backward", "the gradients are divided once")
        gradient_divide_factor = None
