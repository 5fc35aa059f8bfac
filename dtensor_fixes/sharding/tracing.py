"""Whether what is being traced holds for one rank only."""

import sys


def compiles_for_every_rank() -> bool:
    """From 2.11 torch can keep the mesh coordinate and the process groups symbolic."""
    configs = (sys.modules.get(name) for name in ("torch.compiler.config", "torch.distributed.config"))
    config = next((config for config in configs if hasattr(config, "compile_on_one_rank")), None)
    return config is not None and config.compile_on_one_rank
