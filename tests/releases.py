import pytest
import torch

from dtensor_fixes.patching.record import minor_release

TORCH = minor_release(torch.__version__)


def needs_torch(version, reason):
    return pytest.mark.skipif(minor_release(version) > TORCH, reason=f"before torch {version}: {reason}")
