"""A seeded slice of torch's operator samples. `nox -s op_db` runs all of them, stock against patched."""

from typing import NamedTuple

import pytest

import dtensor_fixes
from dtensor_fixes.patching.record import Releases
from scripts.op_db.cases import Case
from scripts.sweep.regressions import REDUCED_EARLIER, describe_change, regression
from scripts.sweep.workers import SLOW_CPU_LIMIT_S, Workers
from tests.releases import TORCH

SLICE = """
    addmv argmax bincount cumsum diagonal expand flatten gather index_add index_put kthvalue logdet masked_select
    matmul mv prod roll scatter_add select slice_scatter sort squeeze topk trace unfold var_mean
    nn.functional.binary_cross_entropy nn.functional.conv1d nn.functional.conv_transpose2d
    nn.functional.embedding nn.functional.group_norm nn.functional.layer_norm nn.functional.max_pool2d
    nn.functional.mse_loss nn.functional.prelu
"""
MESHES = [(2,), (3,), (2, 2)]
# By lane, ops whose plans or handlers are ours.
AGAINST_STOCK = {
    "values": "index_select isin multinomial nn.functional.binary_cross_entropy scatter",
    "inference": "flatten narrow nn.functional.instance_norm ravel reshape",
    "outside": "argmax fill nn.functional.conv1d nn.functional.mse_loss sum",
    "errors": "bincount diag dot index_select kthvalue masked_select",
}
COMPILED = ["argmax", "nn.functional.mse_loss"]
# Enough for every refusal below to come up.
CASES_PER_REFUSAL = 8


class Refusal(NamedTuple):
    """Entries of op_db of which some samples raise. docs/limits.md lists them too."""

    ops: str
    message: str
    reason: str
    releases: Releases = Releases("2.9")


REFUSALS = [
    Refusal(
        "combinations istft quantile unravel_index masked.std masked.var",
        "got mixed",
        "torch makes a plain tensor in the forward pass",
    ),
    Refusal("nn.functional.embedding_bag", "got mixed", "2-D ids get plain offsets"),
    Refusal("__getitem__", "got mixed", "a Python list becomes a plain index"),
    Refusal("stft", "as_strided", "as_strided speaks of storage"),
    Refusal("tensor_split", "not allocated", "it reads its indices from the DTensor's own storage, which is empty"),
    Refusal("short", "Invalid scalar type", "gloo has no collectives for int16"),
    Refusal("unbind nonzero", "unbind.* sharding strategy", "unbind has no strategy", Releases("2.9", "2.9")),
    Refusal("equal", "IndexError", "its strategy shards a scalar like the other operand", Releases("2.9", "2.10")),
    Refusal("block_diag _chunk_cat", "found no DeviceMesh", "their lists are not unwrapped", Releases("2.9", "2.10")),
]


@pytest.fixture(scope="module")
def workers():
    with Workers("gloo") as started:
        yield started


def expected_to_raise(op, refusal):
    """On other releases the same cases must be right."""
    is_expected = refusal.releases.include("{}.{}".format(*TORCH))
    raises = pytest.RaisesExc(AssertionError, match=f"ends as error: (?!on some ranks).*{refusal.message}")
    return pytest.param(op, marks=pytest.mark.xfail(is_expected, reason=refusal.reason, raises=raises, strict=True))


def check(workers, case):
    outcome = run(workers, case)
    assert outcome.verdict == "right", f"{case} ends as {outcome.verdict}: {outcome.detail}"


def run(workers, case):
    return workers.run_task(case.judge, "gloo", case.mesh, False, SLOW_CPU_LIMIT_S)


@pytest.mark.parametrize("op", SLICE.split())
def test_eager(workers, op):
    mesh = MESHES[SLICE.split().index(op) % len(MESHES)]
    check(workers, Case(op, 0, mesh))


@pytest.mark.parametrize("op", [expected_to_raise(op, each) for each in REFUSALS for op in each.ops.split()])
def test_refusals(workers, op):
    for number in range(CASES_PER_REFUSAL):
        check(workers, Case(op, number, (2,)))


@pytest.mark.parametrize("lane", AGAINST_STOCK)
def test_nothing_is_worse_than_on_stock(workers, lane):
    mesh = (3,) if lane == "outside" else (2,)
    cases = [Case(op, number, mesh, lane=lane) for op in AGAINST_STOCK[lane].split() for number in range(3)]
    with dtensor_fixes.disabled(), Workers("gloo") as stock_workers:
        stock = [run(stock_workers, case)._asdict() for case in cases]
    assert any(outcome["verdict"] == "right" for outcome in stock)
    for case, before in zip(cases, stock):
        after = run(workers, case)._asdict()
        assert after["verdict"] != "wrong", f"{case}: {after['detail']}"
        assert regression(before, after) in (None, REDUCED_EARLIER), f"{case}: {describe_change(before, after)}"


@pytest.mark.parametrize("op", COMPILED)
def test_compiled(workers, op):
    check(workers, Case(op, 0, (2,), compiled=True))
