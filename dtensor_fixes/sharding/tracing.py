"""Whether what is being traced holds for one rank only."""

import sys

from torch.compiler import config as compiler_config


def compiles_for_every_rank() -> bool:
    """Whether torch keeps the mesh coordinate and the process groups symbolic."""
    if hasattr(compiler_config, "compile_on_one_rank"):
        return compiler_config.compile_on_one_rank
    # The setting came with 2.11, in this module.
    return getattr(sys.modules.get("torch.distributed.config"), "compile_on_one_rank", False)
