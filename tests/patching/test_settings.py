import pytest

from dtensor_fixes._process import CATALOG
from dtensor_fixes.patching.settings import read_settings


@pytest.mark.parametrize(
    "typed", ["copy-overlap,mixed-partials", " Copy_Overlap ,  MIXED-PARTIALS, ", "'mixed_partials copy-overlap'\r"]
)
def test_ids_as_people_type_them(monkeypatch, typed):
    monkeypatch.setenv("DTENSOR_FIXES_DISABLE", typed)
    monkeypatch.setenv("DTENSOR_FIXES_FORCE", " All")
    settings = read_settings(CATALOG)
    assert settings.disabled == {"copy-overlap", "mixed-partials"}
    assert settings.forced == {fix.id for fix in CATALOG}


def test_a_misspelt_id_names_the_near_match_and_the_rest_still_counts(monkeypatch, caplog):
    monkeypatch.setenv("DTENSOR_FIXES_DISABLE", "mixed-partails,copy-overlap")
    assert read_settings(CATALOG).disabled == {"copy-overlap"}
    assert "did you mean 'mixed-partials'?" in caplog.text
    monkeypatch.setenv("DTENSOR_FIXES_STRICT", "1")
    with pytest.raises(ValueError, match=r"DTENSOR_FIXES_DISABLE.*did you mean 'mixed-partials'"):
        read_settings(CATALOG)


@pytest.mark.parametrize("typed, strict", [("1", True), ("True", True), ("0", False), (" off", False), ("", False)])
def test_strict(monkeypatch, typed, strict):
    monkeypatch.setenv("DTENSOR_FIXES_STRICT", typed)
    assert read_settings(CATALOG).strict is strict


def enabled_by_only(monkeypatch, typed):
    monkeypatch.setenv("DTENSOR_FIXES_ONLY", typed)
    return {fix.id for fix in CATALOG} - read_settings(CATALOG).reasons_for_disabling().keys()


def test_only_enables_what_it_names_and_what_that_requires(monkeypatch):
    fix = next(fix for fix in CATALOG if fix.requires)
    assert enabled_by_only(monkeypatch, f" {fix.name.upper()};") == {
        each.id for each in CATALOG.with_requirements([fix])
    }
    assert {"copy-overlap", "mean-loss"} <= enabled_by_only(monkeypatch, "Sizes mean_loss")
    assert enabled_by_only(monkeypatch, "None") == set()
    assert enabled_by_only(monkeypatch, " ") == enabled_by_only(monkeypatch, "all") == {fix.id for fix in CATALOG}
    monkeypatch.setenv("DTENSOR_FIXES_DISABLE", "copy-overlap")
    assert "copy-overlap" not in enabled_by_only(monkeypatch, "sizes")
