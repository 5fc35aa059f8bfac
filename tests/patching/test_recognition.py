import pytest

from dtensor_fixes.patching.recognition import recognize
from dtensor_fixes.patching.record import Decorate, Fix, Releases

ALWAYS, EARLY = Decorate("m:a", by="a"), Decorate("m:b", by="b", releases=Releases("2.9", "2.9"))
FIX = Fix("fix", "", "", "", Releases("2.9", "2.11"), (ALWAYS, EARLY))
KNOWN = {
    "m:a": {"a1": ["2.9.1", "2.10.0"], "a2": ["2.11.0"], "a3": ["2.12.0"]},
    "m:b": {"b1": ["2.9.1"], "b2": ["2.10.0"], "b3": ["2.11.0", "2.12.0"]},
}


@pytest.mark.parametrize(
    "a, b, version, force, state, patches",
    [
        pytest.param("a1", "b1", "9.9", False, "pending", (ALWAYS, EARLY), id="source decides, not the version"),
        pytest.param("a3", "b3", "2.9.1", True, "not-needed", (), id="repaired source is left alone even if forced"),
        pytest.param("a2", "b2", "2.11.0.dev1", False, "pending", (ALWAYS,), id="mix of releases with one plan"),
        pytest.param("a2", "b1", "2.11.0.dev1", False, "unrecognized", (), id="mix of releases with two plans"),
        pytest.param("new", "b3", "2.11.1", False, "unrecognized", (), id="unknown source"),
        pytest.param("new", "b3", "2.11.1", True, "pending", (ALWAYS,), id="unknown source forced"),
        pytest.param("new", "b3", "2.12.0.dev1", False, "unrecognized", (), id="nightly that may lack the repair"),
        pytest.param("new", "b3", "2.13.0.dev1", False, "not-needed", (), id="nightly after the repair"),
    ],
)
def test_verdict(a, b, version, force, state, patches):
    verdict = recognize(FIX, KNOWN, {"m:a": a, "m:b": b}, version, force)
    assert (verdict.state, verdict.patches) == (state, patches)
