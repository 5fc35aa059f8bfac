import subprocess
import sys
from pathlib import Path

PROGRAM = """
import sys, torch
ops = torch.ops.aten.copy_.default, torch.ops.aten.split.Tensor
before = [dict(op.py_kernels) for op in ops]
import meta_overrides
assert before == [op.py_kernels for op in ops]
assert "dtensor_fixes" not in sys.modules
"""


def test_import_changes_nothing():
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=Path(__file__).parents[2], check=True)
