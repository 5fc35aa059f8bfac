"""The `vllm.general_plugins` entry point, which vLLM loads in every process that uses it.

It lies outside the package because importing anything inside runs `dtensor_fixes/__init__.py`, which switches on
every fix. So the direct submodules that the plugin needs are loaded here by their files, and the package itself stays
unimported until the program asks for it.

The code that such a process runs must import as `from dtensor_fixes.patching.log import info`. Both
`import dtensor_fixes.patching.log` and `from dtensor_fixes.patching import log` make Python run the package.
tests/test_vllm_plugin.py holds the source to that, and to the list below.
"""

import importlib
import importlib.util
import sys
from importlib.machinery import PathFinder

PACKAGE = "dtensor_fixes"
# Each comes after those that it imports at its top.
SUBMODULES = (
    "geometry",
    "offset_mode",
    "patching",
    "sharding",
    "fixes",
    "_process",
    "checkpoint_writer",
    "vllm_plugin",
)


def register() -> None:
    """All the work is done in this call: an error here stops vLLM, which only logs one from a plugin's import."""
    if PACKAGE not in sys.modules:
        for submodule in SUBMODULES:
            import_without_the_package(f"{PACKAGE}.{submodule}")
    importlib.import_module(f"{PACKAGE}.vllm_plugin").register()


def import_without_the_package(name: str) -> None:
    if name in sys.modules:
        return
    package = importlib.util.find_spec(PACKAGE)
    spec = package and PathFinder.find_spec(name, package.submodule_search_locations)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named {name!r}; reinstall dtensor-fixes", name=name)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
