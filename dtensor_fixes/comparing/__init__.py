"""Compares one run of a job with another. It knows no particular fix.

While the job runs, the `recorder` makes a `sketch` of this rank's `shards` around each of the first optimizer steps,
and appends it to the rank's file in the `folder`. Afterwards `runs` adds up the ranks' sketches, `comparison` goes
through the steps of two runs, `verdict` judges each tensor, and `explanation` says what the differences point to.
Torch is imported only once a recording begins.
"""

from __future__ import annotations

import os
from contextlib import AbstractContextManager

__all__ = ["DEFAULT_STEPS", "record"]

DEFAULT_STEPS = 3


def record(
    folder: str | os.PathLike[str], steps: int = DEFAULT_STEPS, *, same_init: bool = False
) -> AbstractContextManager[None]:
    """Notes each parameter, its gradient and its update in the first optimizer steps of a `with` block.

    Use it on every rank, and give two such folders to `dtensor-fixes compare`. With `same_init`, each model's
    parameters are overwritten before its first forward pass, with values that do not depend on how they are sharded.
    """
    if not isinstance(steps, int) or isinstance(steps, bool) or steps < 1:
        raise ValueError(f"steps is a positive whole number, not {steps!r}")
    from dtensor_fixes.comparing.folder import prepare_folder
    from dtensor_fixes.comparing.recorder import recording

    return recording(prepare_folder(folder), steps, same_init)
