import pytest

from dtensor_fixes.patching.fingerprint import Observed
from dtensor_fixes.patching.recognition import BY_SIGNATURE, BY_SOURCE, FORCED, recognize
from dtensor_fixes.patching.record import Fix, Releases, Replace, State, Status, Wrap
from dtensor_fixes.patching.report import short_report

ALWAYS, EARLY = Wrap("m:a", by="a"), Replace("m:b", by="b", releases=Releases("2.9", "2.9"))
FIX = Fix("fix", "", "", "", Releases("2.9", "2.11"), (ALWAYS, EARLY))
RELEASES = {
    "m:a": {"a1": ["2.9.1", "2.10.0"], "a2": ["2.11.0"], "a3": ["2.12.0"]},
    "m:b": {"b1": ["2.9.1"], "b2": ["2.10.0"], "b3": ["2.11.0", "2.12.0"]},
}
KNOWN = {
    target: {name: {"signature": "(x)", "releases": releases, "files": []} for name, releases in sources.items()}
    for target, sources in RELEASES.items()
}


def verdict_on(a, b, version, force=False, fix=FIX):
    observed = {"m:a": Observed(a, "(x, y)" if a == "new signature" else "(x)"), "m:b": Observed(b, "(x)")}
    verdict = recognize(fix, KNOWN, observed, version, lambda patch: [], force)
    return (verdict.reason if verdict.patches else verdict.state), verdict.patches


@pytest.mark.parametrize(
    "a, b, version, force, outcome, patches",
    [
        pytest.param("a1", "b1", "9.9", False, BY_SOURCE, (ALWAYS, EARLY), id="source decides, not the version"),
        pytest.param("a3", "b3", "2.9.1", True, "not-needed", (), id="repaired source is left alone even if forced"),
        pytest.param("a2", "b2", "2.11.0.dev1", False, BY_SOURCE, (ALWAYS,), id="mix of releases that agree"),
        pytest.param("a2", "b1", "2.11.0.dev1", False, BY_SIGNATURE, (ALWAYS,), id="mix of releases that differ"),
        pytest.param("new", "new", "2.11.1", False, BY_SIGNATURE, (ALWAYS,), id="wrapper on unknown source"),
        pytest.param("a1", "new", "2.9.2", False, "unrecognized", (), id="replacement of unknown source"),
        pytest.param("new", "b2", "2.9.2", False, "unrecognized", (), id="replacement of another release's source"),
        pytest.param("new signature", "b3", "2.11.1", False, "unrecognized", (), id="unknown signature"),
        pytest.param("new signature", "b3", "2.11.1", True, FORCED, (ALWAYS,), id="unknown signature forced"),
        pytest.param("new", "b3", "2.12.0.dev1", False, BY_SIGNATURE, (ALWAYS,), id="nightly that may lack the repair"),
        pytest.param("new", "b3", "2.13.0.dev1", False, "not-needed", (), id="nightly after the repair"),
        pytest.param("new", "b3", None, False, "unrecognized", (), id="no version"),
    ],
)
def test_verdict(a, b, version, force, outcome, patches):
    assert verdict_on(a, b, version, force) == (outcome, patches)


def test_a_witness_needs_known_source_and_a_landmark_does_not():
    wrapper = FIX._replace(patches=(ALWAYS,))
    assert verdict_on("a2", "new", "2.11.1", fix=wrapper._replace(witnesses=("m:b",))) == ("unrecognized", ())
    assert verdict_on("a2", "new", "2.11.1", fix=wrapper._replace(landmarks=("m:b",))) == (BY_SIGNATURE, (ALWAYS,))


def test_the_warning_is_a_few_short_lines_however_many_fixes_it_is_about():
    failures = [Status(f"fix-{n}", State.UNRECOGNIZED, "a long reason " * 20) for n in range(40)]
    lines = short_report(failures).splitlines()
    assert len(lines) == 6 and max(map(len, lines)) <= 120
    assert lines[0].startswith("40 fixes") and "37 more" in lines[4]
