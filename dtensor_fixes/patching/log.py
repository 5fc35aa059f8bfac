"""Messages to the user. `logging` is imported on first use, since it takes longer to import than this package."""

from __future__ import annotations

import os
import sys

LOGGER = "dtensor_fixes"

_RANK_VARIABLES = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")


def info(message: str) -> None:
    import logging

    logging.getLogger(LOGGER).info(message)


def warn_once_per_job(message: str) -> None:
    """A warning on rank 0, or where the rank is unknown; other ranks log it at INFO."""
    import logging

    logging.getLogger(LOGGER).log(logging.INFO if current_rank() else logging.WARNING, "dtensor-fixes: %s", message)


def current_rank() -> int:
    distributed = sys.modules.get("torch.distributed")
    if hasattr(distributed, "is_initialized") and distributed is not None and distributed.is_initialized():
        return distributed.get_rank()
    values = (os.environ.get(variable, "") for variable in _RANK_VARIABLES)
    return next((int(value) for value in values if value.isdecimal()), 0)
