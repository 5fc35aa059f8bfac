"""This process's patcher. It has a module of its own so that reloading the package does not make a second one."""

from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.patcher import Patcher
from dtensor_fixes.patching.settings import read_settings

CATALOG = Catalog("dtensor_fixes.fixes")
PATCHER = Patcher(
    CATALOG,
    on_import={
        "torch.distributed.checkpoint._async_process_executor": "dtensor_fixes.checkpoint_writer:inform_writers"
    },
)


def start(withheld: dict[str, str] | None = None) -> None:
    """Reads the environment and applies the fixes, but for those in `withheld`, which says why not."""
    if not PATCHER.has_started:
        PATCHER.start(read_settings(CATALOG), withheld)
    elif withheld is None:
        PATCHER.release()
