"""Applies the fixes as Python starts, then runs the `sitecustomize` that this one hides, if there is one."""

import importlib
import importlib.util
import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    # A job may start the Python of another environment, which inherits PYTHONPATH but lacks the package.
    if importlib.util.find_spec("dtensor_fixes") is not None:
        importlib.import_module("dtensor_fixes")
        if "DTENSOR_FIXES_JOURNAL" in os.environ and importlib.util.find_spec("dtensor_fixes._journal") is not None:
            from dtensor_fixes._journal import AUDIT, FOLDER, Journal

            Journal(os.environ[FOLDER], os.environ.get(AUDIT)).start()
        if "DTENSOR_FIXES_RECORD" in os.environ and importlib.util.find_spec("dtensor_fixes.comparing") is not None:
            from dtensor_fixes._journal import RECORD, record_once_torch_is_imported

            record_once_torch_is_imported(os.environ[RECORD])
    this_module = sys.modules.pop("sitecustomize")
    try:
        if importlib.util.find_spec("sitecustomize") is not None:
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", this_module)


if __name__ == "sitecustomize":
    _start()
