"""A seeded slice of torch's operator samples. `nox -s op_db` runs all of them, stock against patched."""

import pytest

from dtensor_fixes.patching.record import Releases
from scripts.op_db.cases import Case
from scripts.sweep.workers import SLOW_CPU_LIMIT_S, Workers
from tests.releases import TORCH

SLICE = """
    addmv argmax bincount cumsum diagonal expand flatten gather index_add index_put kthvalue logdet masked_select
    matmul mv nonzero prod roll scatter_add select slice_scatter sort squeeze topk trace unbind unfold var_mean
    combinations nn.functional.binary_cross_entropy nn.functional.conv1d nn.functional.conv_transpose2d
    nn.functional.embedding nn.functional.group_norm nn.functional.layer_norm nn.functional.max_pool2d
    nn.functional.mse_loss nn.functional.prelu
"""
MESHES = [(2,), (3,), (2, 2)]
COMPILED = ["argmax", "nn.functional.mse_loss"]
# The cases of an op that raise, each with a part of its message, and why.
EXPECTED_ERRORS = {
    "combinations": (Releases("2.9"), "got mixed", "it makes a plain mask in its forward pass"),
    "unbind": (Releases("2.9", "2.9"), "sharding strategy", "it has no strategy, and its results are views"),
}


@pytest.fixture(scope="module")
def workers():
    with Workers("gloo") as started:
        yield started


def expected(op):
    releases, message, reason = EXPECTED_ERRORS.get(op, (None, "", ""))
    is_expected = releases is not None and releases.include("{}.{}".format(*TORCH))
    raises = pytest.RaisesExc(AssertionError, match=message)
    return pytest.param(op, marks=pytest.mark.xfail(is_expected, reason=reason, raises=raises, strict=True))


def check(workers, case):
    verdict, detail = workers.run_task(case.judge, "gloo", case.mesh, False, SLOW_CPU_LIMIT_S)
    assert verdict == "right", f"{case}: {detail}"


@pytest.mark.parametrize("op", map(expected, SLICE.split()))
def test_eager(workers, op):
    mesh = MESHES[SLICE.split().index(op) % len(MESHES)]
    check(workers, Case(op, 0, mesh))


@pytest.mark.parametrize("op", COMPILED)
def test_compiled(workers, op):
    check(workers, Case(op, 0, (2,), compiled=True))
