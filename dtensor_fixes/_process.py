"""This process's patcher. It has a module of its own so that reloading the package does not make a second one."""

from dtensor_fixes.patching.catalog import Catalog
from dtensor_fixes.patching.patcher import Patcher
from dtensor_fixes.patching.settings import read_settings

CATALOG = Catalog("dtensor_fixes.fixes")
PATCHER = Patcher(CATALOG, read_settings(CATALOG))
PATCHER.start()
