"""With the fixes off, the audit flags each reproducer that is silently wrong in an eager op."""

import contextlib
import importlib

import pytest

import dtensor_fixes
from dtensor_fixes._process import CATALOG
from dtensor_fixes.patching.recognition import installed_version
from dtensor_fixes.reproducers.harness import NotApplicable, isolated

# Faults that no eager DTensor op shows. docs/check-your-job.md names these kinds.
AREAS_WITHOUT_EAGER_OPS = {"checkpoint", "compile", "fsdp", "libraries", "pipeline", "sizes", "speed"}
OUT_OF_SIGHT = {
    "batch-norm-strategies": "the op does not declare that it writes the statistics",
    "grouped-mm-ranks": "its reproducer has fake ranks, which hold no values to compare",
    "scaled-mm-scales": "its reproducer has fake ranks, which hold no values to compare",
    "candidate-order": "its reproducer has fake ranks, which hold no values to compare",
    "cpu-random-shards": "random values are not compared",
    "partial-factories": "a factory is not an op on DTensors",
    "data-assignment": "assigning to .data is not an op",
    "local-map-shape": "local_map is not an op",
    "strided-distribute-order": "distribute_tensor is not an op on DTensors",
}

FIXES = [fix for fix in CATALOG if CATALOG.area_of(fix) not in AREAS_WITHOUT_EAGER_OPS and fix.library == "torch"]


@pytest.fixture(scope="module", autouse=True)
def stock():
    with dtensor_fixes.disabled(), pytest.MonkeyPatch.context() as patch:
        patch.setenv("DTENSOR_FIXES_DISABLE", "all")  # for a reproducer that starts a new interpreter
        yield


@pytest.mark.parametrize(
    "fix", [fix for fix in FIXES if fix.affected.include(installed_version("torch"))], ids=lambda fix: fix.id
)
def test_a_silently_wrong_reproducer_is_flagged(fix):
    reproduce = importlib.import_module(CATALOG.reproducer_module(fix)).reproduce

    @isolated(*reproduce.needs)
    def run_audited():
        with dtensor_fixes.audit() as result, pytest.raises(Exception) as failure:
            reproduce.__wrapped__()
        if "silently wrong" not in str(failure.value):
            raise NotApplicable("on stock it raises, or only wastes time")
        assert bool(result.findings) != (fix.id in OUT_OF_SIGHT), str(result)

    with contextlib.suppress(NotApplicable):
        run_audited()
