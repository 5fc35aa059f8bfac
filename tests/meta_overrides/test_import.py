import importlib
import sys

import torch

from dtensor_fixes.reproducers.harness import isolated


@isolated()
def test_import_changes_nothing_and_does_not_need_dtensor_fixes():
    for name in [name for name in sys.modules if name.startswith(("meta_overrides", "dtensor_fixes"))]:
        del sys.modules[name]
    ops = torch.ops.aten.copy_.default, torch.ops.aten.split.Tensor
    before = [dict(op.py_kernels) for op in ops]
    importlib.import_module("meta_overrides")
    assert [op.py_kernels for op in ops] == before
    assert "dtensor_fixes" not in sys.modules
