import importlib.metadata
import shutil
from pathlib import Path

import torch

from dtensor_fixes.export.verify import mirror
from tests.programs import REPOSITORY, run

SITE_PACKAGES = Path(torch.__file__).parents[1]
VERSION = importlib.metadata.version("torch").partition("+")[0]


def copy_of_the_project(folder):
    for name in ("dtensor_fixes", "scripts"):
        shutil.copytree(REPOSITORY / name, folder / name)
    return lambda *arguments, **options: run(folder / "scripts/fingerprints.py", *arguments, **options)


def test_a_dropped_release_comes_back_the_same(tmp_path):
    script = copy_of_the_project(tmp_path)
    files = sorted(tmp_path.glob("dtensor_fixes/fingerprints/*.json"))
    before = [file.read_text() for file in files]
    script("--drop", f"torch=={VERSION}")
    assert "out of date" in script("--check", "--from", SITE_PACKAGES, status=1).stderr
    assert f"torch {VERSION}: copy-overlap: " in script("--from", SITE_PACKAGES).stdout
    assert [file.read_text() for file in files] == before


def test_a_new_release_is_reported_with_upstreams_diff(tmp_path):
    script = copy_of_the_project(tmp_path / "project")
    release, target = tmp_path / "release", Path("torch/_meta_registrations.py")
    (release / "torch.dist-info").mkdir(parents=True)
    (release / "torch.dist-info/METADATA").write_text(f"Name: torch\nVersion: {VERSION}.1\n")
    mirror(SITE_PACKAGES, release, [target])
    (release / target).write_text(
        (release / target).read_text().replace("def meta_copy_(self,", "def meta_copy_(self, /,")
    )
    report = script("--from", SITE_PACKAGES, release, "--fix", "copy-overlap", "mixed-partials").stdout
    assert f"copy-overlap: changed since {VERSION}" in report and "+def meta_copy_(self, /," in report
    assert "mixed-partials: unchanged" in report
